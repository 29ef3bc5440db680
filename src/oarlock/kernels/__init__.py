"""From a graph of primitives to kernels: the loop IR, its passes, and each device's schedule."""
