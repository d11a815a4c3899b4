"""Kubernetes as a `Scheduler`. It needs the `kubernetes` extra: import it only if the config enables it."""
