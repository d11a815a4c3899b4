"""The agent's gRPC calls and its job socket."""
