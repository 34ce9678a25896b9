"""The graph IR: typed dataflow nodes, the registry of operators, and sub-graphs."""
