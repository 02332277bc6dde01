"""What generated modules and lowerings share: the graph, the checks and the registry."""
