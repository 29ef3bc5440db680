"""What runs primitives: the NumPy reference, and generated kernels on each device."""
