"""What `railwatch init` writes."""
