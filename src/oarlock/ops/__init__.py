"""The public operators, each a function of primitives. Each room holds related families."""
