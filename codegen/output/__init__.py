"""Gets rendered source onto the disk: formatted, all or nothing, and only where it changed."""
