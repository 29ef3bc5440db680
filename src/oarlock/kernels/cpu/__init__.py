"""The schedule for a CPU's threads and caches."""
