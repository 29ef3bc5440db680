"""The code generator: renders a kernel as LLVM IR."""
