"""Checked input, operators, functions of one variable and laws: what every other layer is written in."""
