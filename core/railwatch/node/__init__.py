"""One node's verdict, from its samples and its kernel log. Pure."""
