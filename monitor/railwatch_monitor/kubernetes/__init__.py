"""What the monitor does under Kubernetes besides draining. Import it only if the config enables it."""
