"""Values that lie on several ranks: how a primitive is applied to them, and how they move."""
