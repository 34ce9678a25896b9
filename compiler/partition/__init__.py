"""Measured partitioning: which operators share a kernel, and which algorithm that kernel uses."""
