"""The typed dataflow graph, its passes and its partitioning into kernels."""
