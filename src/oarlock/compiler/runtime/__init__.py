"""Runs a compiled graph, and plans it again when the sizes call for that."""
