"""The model of a fleet, and the I/O that the agent, the monitor and the TUI share."""

__version__ = "0.1.0"
