"""The gRPC service, its lease, and the workers that it supervises."""
