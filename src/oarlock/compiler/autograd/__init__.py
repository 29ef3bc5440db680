"""Makes a compiled call a step that the caller's tapes can differentiate."""
