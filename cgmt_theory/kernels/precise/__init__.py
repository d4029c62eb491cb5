"""The kernels in mpmath. They take only starting points and ranges from those in floats, and so can judge them."""
