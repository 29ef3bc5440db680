"""What every layer speaks: dtypes, sizes, primitives' contract, graphs and `bind`."""
