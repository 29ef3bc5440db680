"""From a graph of primitives to loop nests."""
