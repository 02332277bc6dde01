"""What is known of PyTorch's operators, types and exported graphs, apart from any lowering."""
