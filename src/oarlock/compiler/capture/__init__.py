"""Traces a function on stand-ins, with its guards, its aliasing and its side effects."""
