"""The topology graph and its lint."""
