"""A NumPy function as a primitive, which a compiled program runs between native segments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.numpy import quiet
from oarlock.capture.pytrees import leaves
from oarlock.compiler.capture.state import watch
from oarlock.extension.invocation import Invocation, listed
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import spell_spec
from oarlock.ir.placements import Factors, stacks
from oarlock.ir.primitive import Several, Spec
from oarlock.ir.shapes import Shape, as_size, at_least
from oarlock.ir.symbolic import Symbolic
from oarlock.primitives.movement import all_batched, batch_size
from oarlock.tensor import Tensor, wrap

_TENSOR, _NUMBER = object(), object()


def _gap(x: Any) -> Any:
    if isinstance(x, Tensor | Symbolic):
        return _TENSOR if isinstance(x, Tensor) else _NUMBER
    if any(isinstance(y, Symbolic) for y in leaves(x)):
        raise TypeError(
            f"a number that changes between calls cannot be inside a {type(x).__name__}; "
            "pass it as an argument, or in a tuple, list or dict"
        )
    watch(x)
    return x


class _Frozen:
    """A call's arguments, with gaps for its tensors and symbolic numbers."""

    def __init__(self, call: Invocation, args: Sequence[Any]) -> None:
        import optree  # slow to import, and most programs never need it

        tree: Any = args, call.keywords
        flat, self._treedef = optree.tree_flatten(tree, none_is_leaf=True)
        self.call, self._flat = call, list(map(_gap, flat))
        self.numbers = tuple(x for x in flat if isinstance(x, Symbolic))
        self.positions = [i for i, x in enumerate(args) if isinstance(x, Tensor)]

    def __repr__(self) -> str:
        return "..."

    def filled(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> Any:
        """The positional arguments and the keywords."""
        fills = {id(_TENSOR): iter(arrays), id(_NUMBER): iter(numbers)}
        flat = (next(fills[id(x)]) if id(x) in fills else x for x in self._flat)
        return self._treedef.unflatten(flat)


def _results(frozen: _Frozen, arrays: Sequence[Any], numbers: Any, specs: Sequence[Spec]) -> Any:
    """One example's outputs, checked.

    The function gets copies, since C code and some of NumPy ignore that an array is read-only.
    """
    call, originals = frozen.call, [x.tobytes() for x in arrays]
    buffers = list(map(bytearray, originals))
    copies = [np.ndarray(x.shape, x.dtype, buffer) for x, buffer in zip(arrays, buffers)]
    args, keywords = frozen.filled(copies, numbers)
    with quiet.nested():
        results = listed(call.function(*args, **keywords))
    for position, original, buffer in zip(frozen.positions, originals, buffers):
        if position not in call.written and buffer != original:
            raise call.undeclared_write(position)
    if len(results) != (count := len(specs) - len(call.written)):
        raise ValueError(f"it returned {len(results)} results, but its shape rule gives {count}")
    results = [*map(np.asarray, results), *(args[i] for i in call.written)]
    for i, (y, spec) in enumerate(zip(results, specs)):
        if (y.shape, y.dtype) != spec:
            raise ValueError(
                f"its result {i} is {spell_spec(y)}, but its shape rule gives {spell_spec(spec)}"
            )
    return results


class _Run(Several):
    """Calls the function for each example along the axes `batch`.

    It belongs to one operator of a user's. Derivatives never reach it: the operator has them.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def infer_each(self, *operands: Value, batch: Shape, specs: Any, **_: Any) -> tuple[Spec, ...]:
        return tuple(Spec((*batch, *shape), dtype) for shape, dtype in specs)

    def reference(self, *arrays: Any, frozen: _Frozen, numbers: Any, batch: Any, specs: Any) -> Any:
        specs = [Spec(*spec) for spec in specs]
        outputs = tuple(np.empty((*batch, *shape), dtype) for shape, dtype in specs)
        for example in np.ndindex(batch):
            results = _results(frozen, [x[(*example, ...)] for x in arrays], numbers, specs)
            for out, y in zip(outputs, results):
                out[example] = y
        return outputs

    def batch(self, mapped: Sequence[bool], *operands: Value, batch: Shape, **params: Any) -> Value:
        batch = (batch_size(mapped, operands), *batch)
        return self(*all_batched(mapped, operands), batch=batch, **params)

    def shard(self, out: Value, *operands: Value, **params: Any) -> Factors:
        return stacks(0, out, *operands)


def _specs(answer: Any) -> list[Spec]:
    """What a shape rule returned, checked."""
    is_one = isinstance(answer, tuple) and len(answer) == 2 and not isinstance(answer[1], tuple)
    try:
        specs = [
            Spec(tuple(map(as_size, shape)), dtypes.as_dtype(dtype))
            for shape, dtype in ([answer] if is_one else listed(answer))
        ]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"its shape rule must give (shape, dtype), a list of those or None, not {answer!r}"
        ) from error
    if not all(at_least(size, 0) for spec in specs for size in spec.shape):
        raise ValueError(f"its shape rule gives a negative size, in {answer!r}")
    return specs


class Opaque:
    """Gives the outputs of a call of a NumPy function."""

    def __init__(self, name: str, shape_rule: Callable[..., Any]) -> None:
        self._shape_rule = shape_rule
        self._run = _Run(f"custom_op {name}")

    def __call__(self, call: Invocation, args: Sequence[Any]) -> list[Tensor]:
        described = [Spec(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in args]
        specs = _specs(self._shape_rule(*described, **call.keywords))
        specs += [described[i] for i in call.written]
        outputs = self._run(
            *[x.value for x in args if isinstance(x, Tensor)],
            frozen=(frozen := _Frozen(call, args)),
            numbers=frozen.numbers,
            batch=(),
            specs=tuple(map(tuple, specs)),
        )
        return list(map(wrap, outputs))
