"""Lines of text that commands and views share."""
