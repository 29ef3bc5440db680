"""Control flow as plain Python, on any framework's tensors: the reference for the primitives."""

import optree


def scan(xp, step, init, xs=None, *, length=None, reverse=False, checkpoint=False):
    carry, steps = init, range(optree.tree_leaves(xs)[0].shape[0] if length is None else length)
    ys = {}
    for i in reversed(steps) if reverse else steps:
        carry, ys[i] = step(carry, optree.tree_map(lambda x, i=i: x[i], xs))
    return carry, optree.tree_map(lambda *rows: xp.stack(rows), *(ys[i] for i in steps))


def while_loop(cond_fn, body_fn, carried):
    while cond_fn(*carried):
        carried = body_fn(*carried)
    return carried


def cond(pred, true_fn, false_fn, operands=()):
    return (true_fn if pred else false_fn)(*operands)


class Unrolled:
    """A namespace like `xp`, with these in place of its own."""

    def __init__(self, xp):
        self._xp, self.while_loop, self.cond = xp, while_loop, cond
        self.func = self

    def scan(self, *args, **options):
        return scan(self._xp, *args, **options)

    def checkpoint(self, fn):
        return fn

    def __getattr__(self, name):
        return getattr(self._xp, name)
