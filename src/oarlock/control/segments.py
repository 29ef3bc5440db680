"""A scan as a scan of scans, so that a backward pass keeps few carries.

The outer one keeps a carry for each segment, and the inner one those of the segment being undone.
"""

from typing import Any

from oarlock.control import rules
from oarlock.control.transformations import Values
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import same
from oarlock.primitives.control import grouped
from oarlock.primitives.movement import concat, narrow, reshape


def in_segments(size: int, *operands: Value, **params: Any) -> tuple[Value, ...]:
    """`rules.scan`, in segments of `size` steps, and then one of those that are left."""
    carries, xs, rest = grouped(operands, params)
    count, reverse = len(carries), params["reverse"]
    segments, left = divmod(params["length"], size)
    whole = segments * size

    def segment(carries: Values, rows: Values, rest: Values) -> Values:
        return rules.scan(*carries, *rows, *rest, **params | {"length": size})  # type: ignore[no-any-return]

    parts = [narrow(x, 0, left if reverse else 0, whole) for x in xs]
    parts = [reshape(x, shape=(segments, size, *x.shape[1:])) for x in parts]
    scope = params["bodies"][0].scope
    made = rules.scanned(scope, segment, (carries, parts, rest), segments, reverse)
    stacks = [reshape(y, shape=(whole, *y.shape[2:])) for y in made[count:]]
    if same(left, 0):
        return (*made[:count], *stacks)
    parts = [narrow(x, 0, 0 if reverse else whole, left) for x in xs]
    made = rules.scan(*made[:count], *parts, *rest, **params | {"length": left})
    pairs = zip(made[count:], stacks) if reverse else zip(stacks, made[count:])
    return (*made[:count], *(concat(*pair, axis=0) for pair in pairs))
