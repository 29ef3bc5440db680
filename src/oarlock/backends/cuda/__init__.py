"""The CUDA back end: CUDA C through NVRTC, and NVIDIA's libraries, run through CuPy."""
