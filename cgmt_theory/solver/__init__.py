"""Solves the derived equations, and answers questions with them."""
