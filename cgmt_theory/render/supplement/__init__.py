"""The fixed part of an exported script. Each script gets the definitions that it uses, verbatim.

So this is written for the reader of a paper: in ASCII, with NumPy and SciPy alone, and plain before fast.
"""
