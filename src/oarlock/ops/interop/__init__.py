"""Tensors to and from Python, NumPy and other libraries; dtypes and devices."""
