"""Operators that take or find the positions of elements."""
