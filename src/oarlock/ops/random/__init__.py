"""Random tensors, and the state that they are drawn from."""
