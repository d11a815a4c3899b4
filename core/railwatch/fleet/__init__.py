"""The fleet as a viewer or the monitor knows it, from messages and the time. Pure."""
