"""Certificates: the authority that issues them, the broker's rules for them, and a pod's request for one."""
