"""Reads the output of DCGM, nccl-tests and training runs."""
