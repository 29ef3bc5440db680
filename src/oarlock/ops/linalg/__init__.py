"""Products, factorizations, linear systems and norms."""
