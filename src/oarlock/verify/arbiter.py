"""Settling a disagreement, by a float64 run of the reference and by finite differences."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from oarlock.verify.case import TensorSpec, coarsest, is_inexact, widened
from oarlock.verify.comparison import Tolerance, beyond, precision, typical
from oarlock.verify.evaluation import Outcome, Trial, evaluator, sources
from oarlock.verify.frameworks import Framework
from oarlock.verify.values import Arrays, seed_of

_NUDGES = 3
_NEIGHBOURS = 12
_REACH = 2048  # units in the last place: about the square root of float32's precision
_MARGIN = 4


def _nudged(array: Any, salt: int, lowered: np.dtype[Any] | None, reach: int) -> Any:
    """Each value moved by up to `reach` units in the last place, or by one in a half type.

    Ties stay tied, and integers whole.
    """
    if not is_inexact(array.dtype):
        return array
    if array.dtype.kind == "c":
        real, imaginary = (_nudged(x.copy(), salt, None, reach) for x in (array.real, array.imag))
        return np.where(array.imag == 0, real, real + 1j * imaginary).astype(array.dtype)
    coarse = array.astype(lowered) if lowered is not None and array.itemsize == 4 else array
    bits = coarse.view(f"u{coarse.itemsize}")
    # The sign is left out of the hash, so that a matrix stays symmetric or Hermitian.
    mixed = np.abs(widened(coarse)).view(np.uint64) * np.uint64(salt | 1)
    reach = reach if coarse.itemsize > 2 else 1
    steps = ((mixed >> np.uint64(44)) % np.uint64(2 * reach + 1)).astype(bits.dtype)
    moved = np.asarray(bits + steps - bits.dtype.type(reach)).view(coarse.dtype).astype(array.dtype)
    return np.where(np.isfinite(moved) & (np.rint(array) != array), moved, array)


def _wide(arrays: Arrays) -> Arrays:
    return {spec: widened(x) if is_inexact(x.dtype) else x for spec, x in arrays.items()}


def _largest(differences: Iterable[Any]) -> Any:
    """The largest finite size that each element has."""
    return reduce(np.maximum, (np.nan_to_num(np.abs(x), nan=0, posinf=0) for x in differences))


class Arbiter:
    """Each run that it needs is made on first use."""

    def __init__(
        self, reference: Framework, call: Trial, arrays: Arrays, orders: int, tolerance: Tolerance
    ) -> None:
        self.reference, self.call, self.arrays, self.tolerance = reference, call, arrays, tolerance
        self.orders, self.evaluate = orders, evaluator(reference, call, orders)

    @cached_property
    def wide_arrays(self) -> Arrays:
        return _wide(self.arrays)

    @cached_property
    def wide(self) -> Outcome:
        return self.evaluate(self.wide_arrays)

    def _moved(self, number: int, reach: int) -> Arrays:
        salt, lowered = seed_of(number), self.tolerance.lowered
        return {s: _nudged(x, salt, lowered, reach) for s, x in self.arrays.items()}

    @cached_property
    def nudged(self) -> list[Outcome]:
        return [self.evaluate(self._moved(number, 1)) for number in range(_NUDGES)]

    def _neighbours(self) -> Iterator[tuple[Outcome, Outcome]]:
        """Runs on nearby inputs and weights, each with its own float64 run.

        A nudge leaves a saturated value, such as a probability near 1, rounded as it was. And from
        four runs alone, the estimate is short by `_MARGIN` for one element in 300.
        """
        for number in range(_NEIGHBOURS):
            arrays = self._moved(_NUDGES + number, _REACH)
            evaluate = evaluator(self.reference, replace(self.call, jitter=number + 1), self.orders)
            yield evaluate(arrays), evaluate(_wide(arrays))

    def _derivative_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """A call that casts its input down has derivatives no finer than its results."""
        results = sources(self.call, self.wide.orders[0]).values() if self.wide.orders else ()
        kinds = [x.dtype for x in results if isinstance(x, np.ndarray) and is_inexact(x.dtype)]
        return coarsest(dtype, max(kinds, key=lambda kind: kind.itemsize, default=dtype))

    def beyond_rounding(self, order: int, name: str, actual: Any, expected: Any) -> Any:
        """Where `actual` is further from the float64 result than rounding can explain.

        How far that is shows in the reference's own errors, on these inputs and on nudged ones.
        """

        def value(outcome: Outcome, default: Any = np.nan) -> Any:
            found = outcome.orders[order].get(name) if order < len(outcome.orders) else None
            fits = found is not None and np.shape(found) == np.shape(expected)
            return widened(np.asarray(found if fits else default))

        exact, dtype = value(self.wide, expected), precision(actual, self.tolerance)
        usual = self.tolerance.allowed(exact, self._derivative_dtype(dtype) if order else dtype)
        cancelled = 0
        if order:
            # A derivative may cancel to nothing. Its terms are then the size of the weights, about
            # 1, divided by an input for each order.
            sizes = (typical(np.abs(self.wide_arrays[s])) for s in self.call.variables.values())
            terms = min([1, *filter(None, sizes)]) ** -order
            rounding = min(self.tolerance.relative(dtype) * terms, 0.1)
            cancelled = (np.abs(exact) < 1e-12 * terms) * rounding
        actual = widened(np.asarray(actual))
        overflows_alike = np.isinf(actual) & (actual == widened(exact.astype(dtype)))

        def unexplained(errors: Any) -> Any:
            allowed = np.maximum(usual, _MARGIN * (errors + typical(errors))) + cancelled
            return beyond(actual, exact, allowed) & ~overflows_alike

        runs = [widened(np.asarray(expected)), *map(value, self.nudged)]
        errors = _largest(run - exact for run in runs)
        if not (wrong := unexplained(errors)).any():
            return wrong
        nearby = _largest(value(run) - value(wide) for run, wide in self._neighbours())
        return unexplained(np.maximum(errors, nearby))

    def _objective(self, order: int, arrays: Arrays) -> Any:
        """The terms of the sum whose gradient is of that order, or None if it is not in float64."""
        outcome = evaluator(self.reference, self.call, order - 1)(arrays)
        if len(outcome.orders) < order:
            return None
        terms = [np.zeros(0)]
        for name, value in sources(self.call, outcome.orders[-1]).items():
            if isinstance(value, np.ndarray) and is_inexact(value.dtype):
                if value.dtype not in (np.float64, np.complex128):
                    return None
                weights = self.call.weights(name, value.shape, value.dtype)
                terms.append(np.ravel(weights.conj() * value).real)
        return np.concatenate(terms)

    def slopes(self, order: int, spec: TensorSpec, at: int, step: complex) -> list[float] | None:
        """The slopes on either side of one input element, over `step`."""
        runs = []
        for offset in (-step, 0, step):
            moved = self.wide_arrays[spec].copy()
            moved.reshape(-1)[at] += offset
            runs.append(self._objective(order, self.wide_arrays | {spec: moved}))
        if any(run is None or run.shape != runs[0].shape for run in runs):
            return None
        slopes = [float(np.sum(after - before)) / abs(step) for before, after in pairwise(runs)]
        return slopes if np.all(np.isfinite(slopes)) else None
