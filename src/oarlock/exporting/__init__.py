"""Writes a traced function as a C library, which runs with no Python and no LLVM."""
