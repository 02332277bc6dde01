"""The public functions that lower, check and convert. `tosagen` imports them on first use."""
