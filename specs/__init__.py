"""The facts of each TOSA version, and the tables that join them to PyTorch."""
