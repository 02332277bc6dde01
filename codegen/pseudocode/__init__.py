"""Reads the pseudocode in a checkout of the specification. None of its text is ever stored."""
