"""Probes on this node: the lease, the rounds, and the workers that they start."""
