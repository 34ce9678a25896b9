"""From a graph to kernels: fusion, and each kernel's TE and workload."""
