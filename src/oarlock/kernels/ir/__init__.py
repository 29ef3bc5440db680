"""The loop IR: loop nests over strided views, and the kernels that back ends render."""
