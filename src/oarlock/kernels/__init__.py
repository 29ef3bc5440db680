"""From a graph of primitives to kernels: lowering, regions, fusion, memory and the disk cache."""
