"""One node's health, from its samples and its kernel log."""
