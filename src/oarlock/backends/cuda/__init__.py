"""The CUDA back end: CUDA C through NVRTC, and NVIDIA's libraries, with CuPy's memory."""
