"""Hostlists, the topology graph, and the formats that are read into it. Pure."""
