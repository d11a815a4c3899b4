"""Reads the files that profilers leave, into the model of `profiles`."""
