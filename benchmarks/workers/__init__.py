"""One measurement each, made in a process of its own."""
