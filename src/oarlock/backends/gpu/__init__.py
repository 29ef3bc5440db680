"""What the GPU back ends share: arrays, the source of kernels, and running a plan."""
