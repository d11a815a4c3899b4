"""The gRPC server and its clients."""
