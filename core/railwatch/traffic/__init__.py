"""RDMA traffic: who sends what to whom. Pure."""
