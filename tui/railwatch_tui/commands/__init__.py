"""What each command does. cli.py imports one only when it is run, so that all start quickly."""
