"""The cluster service, and the embedded broker."""
