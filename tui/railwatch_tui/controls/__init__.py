"""What the live view's keys drive: the stack of pages, the prompt, and an operator's actions."""
