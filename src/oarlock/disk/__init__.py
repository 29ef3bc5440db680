"""Writes files without losing what they held. It imports nothing else of Oarlock."""
