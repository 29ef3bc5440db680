"""`ol.compile`: captures a function as a graph, rewrites it, and runs it as native code."""
