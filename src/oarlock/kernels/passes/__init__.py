"""What decides how loop nests run: regions, rematerialization, fusion and memory."""
