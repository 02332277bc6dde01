"""Placing Q/DQ nodes in a float graph, and calibrating them. Only this package needs torchao."""
