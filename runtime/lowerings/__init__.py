"""Lowerings that take several TOSA operators, and the recipes that bindings name."""
