"""Quantisation.

`annotation` places Q/DQ nodes in a float graph. `recipes` lowers each operator between such nodes,
computing with the fixed-point arithmetic in `integer`.
"""
