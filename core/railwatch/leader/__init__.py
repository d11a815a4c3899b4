"""The leader of a run: drives agents over gRPC."""
