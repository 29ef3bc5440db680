"""Oarlock against PyTorch and JAX. Run `python -m benchmarks --help`."""
