"""What `TosaQuantizer` does to a float graph. Only this half of the package needs torchao."""
