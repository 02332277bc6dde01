"""The work behind the commands. Unlike them, these modules may be slow to import."""
