"""A NumPy function as a primitive, which a compiled program runs between native segments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.numpy import quiet
from oarlock.compiler import nests
from oarlock.compiler.capture.state import watch
from oarlock.extension.call import Call, listed
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import spell_spec
from oarlock.ir.placements import Factors, stacks
from oarlock.ir.primitive import Primitive, Spec
from oarlock.ir.shapes import Shape, as_size, at_least, numel
from oarlock.ir.symbolic import Size, Symbolic
from oarlock.primitives.movement import all_batched, batch_size
from oarlock.tensor import Tensor, wrap

_TENSOR, _NUMBER = object(), object()


def _mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    items = nests.items(nest)
    if items is None:
        return function(nest)
    return nests.rebuilt(nest, [key for key, _ in items], [_mapped(function, x) for _, x in items])


class _Frozen:
    """A call's arguments, with gaps for its tensors and symbolic numbers."""

    def __init__(self, call: Call, args: Sequence[Any]) -> None:
        def gap(x: Any) -> Any:
            if not isinstance(x, Tensor | Symbolic):
                watch(x)
            return _TENSOR if isinstance(x, Tensor) else _NUMBER if isinstance(x, Symbolic) else x

        self.call, self._nest = call, _mapped(gap, (args, call.keywords))
        self.positions = [i for i, x in enumerate(args) if isinstance(x, Tensor)]

    def __repr__(self) -> str:
        return "..."

    def filled(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> Any:
        """The positional arguments and the keywords."""
        fills = {id(_TENSOR): iter(arrays), id(_NUMBER): iter(numbers)}
        return _mapped(lambda x: next(fills[id(x)]) if id(x) in fills else x, self._nest)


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


def _bytes(spec: Spec) -> Size:
    return numel(spec.shape) * spec.dtype.itemsize


class _Unregistered(Primitive):
    """Belongs to one operator of a user's. Derivatives never reach it: the operator has them."""

    def __init__(self, name: str) -> None:
        self.name = name


class _Run(_Unregistered):
    """Calls the function for each example along the axes `batch`.

    A primitive has one result, so several are laid end to end as bytes.
    """

    def infer(self, *operands: Value, batch: Shape, shapes: Any, types: Any, **_: Any) -> Spec:
        if len(shapes) == 1:
            return Spec((*batch, *shapes[0]), types[0])
        return Spec((*batch, sum(map(_bytes, map(Spec, shapes, types)))), dtypes.uint8)

    def reference(self, *arrays: Any, frozen: _Frozen, numbers: Any, **params: Any) -> Any:
        shape: Any
        shape, dtype = self.infer(**params)
        out, specs = np.empty(shape, dtype), list(map(Spec, params["shapes"], params["types"]))
        for example in np.ndindex(params["batch"]):
            results = _results(frozen, [x[(*example, ...)] for x in arrays], numbers, specs)
            if len(results) == 1:
                out[example] = results[0]
            else:
                out[example] = np.frombuffer(b"".join(y.tobytes() for y in results), np.uint8)
        return out

    def batch(self, mapped: Sequence[bool], *operands: Value, batch: Shape, **params: Any) -> Value:
        batch = (batch_size(mapped, operands), *batch)
        return self(*all_batched(mapped, operands), batch=batch, **params)

    def shard(self, out: Value, *operands: Value, batch: Shape, **params: Any) -> Factors:
        return stacks(0, out, *operands)


class _Unpack(_Unregistered):
    """One of the results that lie along the last axis of some bytes."""

    def infer(self, x: Value, *, start: Size, shape: Shape, dtype: DType) -> Spec:
        return Spec((*x.shape[:-1], *shape), dtype)

    def reference(self, x: Any, *, start: int, shape: tuple[int, ...], dtype: DType) -> Any:
        own = np.array(x[..., start : start + math.prod(shape) * dtype.itemsize], order="C")
        return np.ndarray((*x.shape[:-1], *shape), dtype, own)

    def batch(self, mapped: Sequence[bool], x: Value, **params: Any) -> Value:
        return self(x, **params)

    def shard(self, out: Value, x: Value, **params: Any) -> Factors:
        return stacks(len(x.shape) - 1, out, x)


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
        self._run, self._unpack = _Run(f"custom_op {name}"), _Unpack(f"result of {name}")

    def __call__(self, call: Call, args: Sequence[Any]) -> list[Tensor]:
        described = [Spec(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in args]
        specs = _specs(self._shape_rule(*described, **call.keywords))
        specs += [described[i] for i in call.written]
        out = self._run(
            *[x.value for x in args if isinstance(x, Tensor)],
            frozen=_Frozen(call, args),
            numbers=tuple(
                x for x in nests.leaves((args, call.keywords)) if isinstance(x, Symbolic)
            ),
            batch=(),
            shapes=tuple(spec.shape for spec in specs),
            types=tuple(spec.dtype for spec in specs),
        )
        if len(specs) == 1:
            return [wrap(out)]
        outputs = []
        start: Size = 0
        for spec in specs:
            outputs.append(wrap(self._unpack(out, start=start, shape=spec.shape, dtype=spec.dtype)))
            start += _bytes(spec)
        return outputs
