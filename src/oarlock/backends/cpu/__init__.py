"""The CPU back end: kernels become LLVM IR, then machine code that a pool of threads runs."""
