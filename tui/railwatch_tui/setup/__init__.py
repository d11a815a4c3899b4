"""What `railwatch init` writes, and what `railwatch doctor` checks."""
