"""The TUI's pages."""
