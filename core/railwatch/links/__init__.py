"""The live fabric: what a sweep read, what is expected, and which links are faulty."""
