"""The public operators, one family a file, each made of primitives."""
