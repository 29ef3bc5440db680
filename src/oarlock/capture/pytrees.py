"""The leaves of a user's nested containers."""

import dataclasses
from collections.abc import Iterator
from typing import Any


def leaves(tree: Any) -> Iterator[Any]:
    """Those of a pytree, and those within its leaves that are dataclasses or kinds of dict."""
    import optree  # slow to import, and most programs never need it

    for leaf in optree.tree_leaves(tree, none_is_leaf=True):
        if isinstance(leaf, dict):
            yield from leaves(list(leaf.values()))
        elif dataclasses.is_dataclass(leaf) and not callable(leaf):
            yield from leaves([getattr(leaf, x.name, None) for x in dataclasses.fields(leaf)])
        else:
            yield leaf
