"""The primitives, one family a file, each with all its rules."""
