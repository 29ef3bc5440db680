"""Skips an optimizer's step in a program, which has no branches, by taking the step back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.autograd.grad_mode import no_grad
from oarlock.compiler.capture.state import watch
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.elementwise.selection import where
from oarlock.optim.optimizer import Optimizer
from oarlock.tensor import Tensor


@contextmanager
def undone_if(overflowed: Tensor, optimizer: Optimizer) -> Iterator[None]:
    """Where `overflowed` is true, parameters and state end as they were before the block."""
    optimizer._follow_parameters()
    stepped = []
    for group in optimizer.param_groups:
        watch(group.data)  # so that its numbers are symbols already
        for x in group["params"]:
            if x.grad is not None:
                optimizer._prepare(group, x)
                stepped.append(x)
    tables: Any = [vars(optimizer), *(optimizer.state[x] for x in stepped)]
    # `state` is the one table that is no plain container, and its parts follow it.
    held: Any = [x for x in tables[0].values() if x is not optimizer.state] + tables[1:]
    import optree  # slow to import, and most programs never need it

    leaves = [*stepped, *optree.tree_leaves(held)]
    tensors = {x: x.detach().clone() for x in leaves if isinstance(x, Tensor)}
    tables += [group.data for group in optimizer.param_groups]
    before = [dict(table) for table in tables]
    yield
    with no_grad():
        for x, saved in tensors.items():
            x.copy_(where(overflowed.to(x.device), saved, x))
        for table, earlier in zip(tables, before):
            for name, new in table.items():
                old = earlier.get(name)
                if new is not old:
                    table[name] = _chosen(overflowed, old, new, name)


def _chosen(overflowed: Tensor, old: Any, new: Any, name: str) -> Any:
    if isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape:
        return where(overflowed.to(new.device), old, new)
    if all(type(x) in (int, float) or isinstance(x, Symbolic) for x in (old, new)):
        skipped = overflowed.long().item()
        return skipped * old + (1 - skipped) * new
    raise TraceError(
        f"{user_line()}: GradScaler: the optimizer's step makes or replaces its {name!r}, which a "
        "compiled function cannot take back after an overflow; make it in the optimizer's __init__"
    )
