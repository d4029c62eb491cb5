"""A model's block of dependent rows, as Kronecker terms."""
