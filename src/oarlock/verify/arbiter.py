"""Settling a disagreement, by a float64 run of the reference and by finite differences."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from oarlock.verify import chunks
from oarlock.verify.case import DTYPES, TensorSpec, coarsest, is_inexact, limits, widened
from oarlock.verify.comparison import Dispute, Tolerance, beyond, picked, precision, typical
from oarlock.verify.evaluation import Outcome, Trial, evaluator, sources
from oarlock.verify.frameworks import Framework
from oarlock.verify.values import Arrays, held, seed_of

_NUDGES = 3
_NEIGHBOURS = 12
_REACH = 2048  # units in the last place: about the square root of float32's precision
_MARGIN = 4
_WIDEST = 1 / 8


def _nudged(array: Any, salt: int, lowered: np.dtype[Any] | None, reach: int) -> Any:
    """Each value moved by up to `reach` units in the last place, or by one in a half type.

    Ties stay tied, and integers whole.
    """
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


@dataclass(frozen=True)
class Ruling:
    wrong: Dispute
    """The elements that rounding does not explain."""
    is_doubtful: bool = False
    """Whether there are others, at which the reference is too unsure to tell."""


class Arbiter:
    """Each run that it needs is made on first use."""

    def __init__(
        self,
        reference: Framework,
        call: Trial,
        arrays: Arrays,
        expected: Outcome,
        orders: int,
        tolerance: Tolerance,
    ) -> None:
        self.expected = expected
        self.reference, self.call, self.arrays, self.tolerance = reference, call, arrays, tolerance
        self.orders, self.evaluate = orders, evaluator(reference, call, orders)
        self._nudged_runs: dict[np.dtype[Any], list[Outcome]] = {}

    @cached_property
    def wide_arrays(self) -> Arrays:
        return _wide(self.arrays)

    @cached_property
    def wide(self) -> Outcome:
        return self.evaluate(self.wide_arrays)

    def _bound(self, exact: Any, median: float, dtype: np.dtype[Any]) -> Any:
        """The most that is ever put down to rounding: half of the digits that the tolerance has.

        A result may cancel to less than its terms, which are about 1, as inputs and weights are.
        """
        dtype = coarsest(dtype, self.tolerance.scalars)
        share = min(math.sqrt(self.tolerance.relative(dtype)), _WIDEST)
        return share * (np.abs(exact) + max(median, 1))

    @cached_property
    def is_faithful(self) -> bool:
        """Whether the float64 run is the same computation. It is not if a call counts bytes."""
        if not self.wide.orders:
            return False
        for name, value in sources(self.call, self.expected.orders[0]).items():
            if not (isinstance(value, np.ndarray) and is_inexact(value.dtype) and value.size):
                continue
            if np.shape(wide := self.wide.orders[0].get(name, ())) != value.shape:
                return False
            points = chunks.sample(value.size)
            exact = widened(picked(wide, points).astype(value.dtype))
            bound = self._bound(exact, typical(exact), value.dtype)
            if beyond(picked(value, points), exact, bound).mean() > 0.5:
                return False
        return True

    def _moved(self, number: int, reach: int, coarsest_eps: float = math.inf) -> Arrays:
        moved = dict(self.arrays)
        for spec, x in self.arrays.items():
            if is_inexact(x.dtype):
                dtype = self.tolerance.computed(DTYPES[spec.dtype])
                if float(limits(dtype).eps) <= coarsest_eps:
                    lowered = dtype if dtype.itemsize == 2 else None
                    nudged = _nudged(x, seed_of(number), lowered, reach)
                    # On a branch only one side is right, unless autocast rounds the input off it.
                    kept = held(self.call.pivots, dtype)
                    moved[spec] = np.where(np.isin(widened(x), kept), x, nudged) if kept else nudged
        return moved

    def _nudged_for(self, order: int, dtype: np.dtype[Any]) -> list[Outcome]:
        """Runs on inputs that are as far off as rounding may put them, for a value of `dtype`.

        A float32 result holds half inputs exactly, so those stay. Its gradients have passed through
        the values of the orders before, and are no finer than they are.
        """
        earlier = (
            x for run in self.expected.orders[:order] for x in sources(self.call, run).values()
        )
        kinds = [x.dtype for x in earlier if isinstance(x, np.ndarray) and is_inexact(x.dtype)]
        if order and self.tolerance.lowered is not None:
            kinds.append(self.tolerance.lowered)
        dtype = self.tolerance.computed(coarsest(dtype, *kinds))
        if dtype not in self._nudged_runs:
            eps = float(limits(dtype).eps)
            arrays = (self._moved(number, 1, eps) for number in range(_NUDGES))
            self._nudged_runs[dtype] = list(map(self.evaluate, arrays))
        return self._nudged_runs[dtype]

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

    def ruling(self, order: int, name: str, actual: Any, expected: Any, wrong: Dispute) -> Ruling:
        if wrong.count == wrong.positions.size:
            with suppress(MemoryError):
                return self._measured(order, name, actual, expected, wrong.positions)
        ours, theirs = (picked(x, wrong.positions) for x in (actual, expected))
        bound = self._bound(theirs, typical(expected), precision(actual, self.tolerance))
        if not beyond(ours, theirs, bound).any():
            raise MemoryError(f"{name} differs by what may be rounding: there is no room to tell")
        return Ruling(wrong)

    def _measured(self, order: int, name: str, actual: Any, expected: Any, disputed: Any) -> Ruling:
        """Which elements are further from the float64 result than rounding can explain.

        How far that is shows in the reference's own errors, on these inputs and on nudged ones.
        """
        # The disputed elements, and after them a sample of all, which gives the medians.
        points, count = np.append(disputed, chunks.sample(np.size(expected))), disputed.size

        def value(outcome: Outcome) -> Any:
            if isinstance(outcome.error, MemoryError):
                raise outcome.error
            found = outcome.orders[order].get(name) if order < len(outcome.orders) else None
            fits = found is not None and np.shape(found) == np.shape(expected)
            return picked(found, points) if fits else None

        dtype, ours, theirs = (
            precision(actual, self.tolerance),
            *(picked(x, points) for x in (actual, expected)),
        )
        wide = value(self.wide)
        exact = wide if wide is not None and self.is_faithful else theirs
        median, effective = (
            typical(exact[count:]),
            self._derivative_dtype(dtype) if order else dtype,
        )
        usual = self.tolerance.allowed(exact, median, effective)
        usual = usual + self._cancelled(order, exact, dtype)
        is_open = (np.arange(points.size) < count) & beyond(ours, exact, usual)
        is_open &= ~(np.isinf(ours) & (ours == widened(exact.astype(dtype))))  # both overflow
        if not is_open.any():
            return Ruling(Dispute(0, disputed[:0]))
        runs = [run for run in map(value, self._nudged_for(order, dtype)) if run is not None]
        for run in runs:  # at a jump, either side is right for an input that is one unit away
            is_open &= beyond(ours, run, usual)
        bound = self._bound(exact, median, effective)

        def beyond_noise(errors: Any, limit: Any) -> Any:
            noise = _MARGIN * (errors + typical(errors[count:]))
            return is_open & beyond(ours, exact, np.minimum(noise, limit))

        errors = _largest(run - exact for run in (theirs, *runs))
        if self.is_faithful and beyond_noise(errors, bound).any():
            for run, its_wide in self._neighbours():
                if (near := value(run)) is not None and (far := value(its_wide)) is not None:
                    errors = _largest([errors, near - far])
        wrong = beyond_noise(errors, np.inf)
        if wide is not None and not self.is_faithful:
            wrong &= beyond(ours, wide, usual)  # or it is PyTorch that has lost its digits
        is_doubtful = bool((beyond_noise(errors, bound) & ~wrong).any())
        return Ruling(Dispute(int(wrong.sum()), points[wrong]), is_doubtful)

    def _cancelled(self, order: int, exact: Any, dtype: np.dtype[Any]) -> Any:
        """The rounding that is left of a derivative that cancels to nothing.

        Its terms are the size of the weights, about 1, divided by an input for each order.
        """
        if not order:
            return 0
        sizes = (typical(self.arrays[spec]) for spec in self.call.variables.values())
        terms = min([1, *filter(None, sizes)]) ** -order
        allowed = min(self.tolerance.relative(dtype) * terms, 0.1 / self.call.scale**order)
        return (np.abs(exact) < 1e-12 * terms) * allowed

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
        step *= self.call.scale
        changes = self._changes(order, spec, at, (-step, 0, step))
        return changes and [change / abs(step) for change in changes]

    def _changes(
        self, order: int, spec: TensorSpec, at: Any, offsets: Iterable[Any]
    ) -> list[float] | None:
        """How the objective changes from each offset of the elements `at` to the next."""
        if not self.is_faithful:
            return None
        runs = []
        for offset in offsets:
            moved = self.wide_arrays[spec].copy()
            moved.reshape(-1)[at] += offset
            runs.append(self._objective(order, self.wide_arrays | {spec: moved}))
        if any(run is None or run.shape != runs[0].shape for run in runs):
            return None
        changes = [float(np.sum(after - before)) for before, after in pairwise(runs)]
        return changes if np.all(np.isfinite(changes)) else None

    def suspect(self, order: int, spec: TensorSpec, among: Any, gradient: Any, step: float) -> int:
        """The position `among` those at which finite differences are likeliest to deny `gradient`.

        One difference along a random direction checks many elements, so a bisection finds it.
        """
        rng, claimed = np.random.default_rng(self.call.seed), picked(gradient, among)
        if not np.isfinite(claimed).all():
            return int(among[np.argmin(np.isfinite(claimed))])
        real, imaginary = rng.uniform(0.5, 1, (2, among.size)) * rng.choice(
            [-1, 1], (2, among.size)
        )
        steps = (
            step * self.call.scale * (real + 1j * imaginary if claimed.dtype.kind == "c" else real)
        )

        def misfit(part: Any) -> float:
            change = self._changes(order, spec, among[part], (-steps[part], steps[part]))
            return change[0] / 2 - np.vdot(claimed[part], steps[part]).real if change else 0

        part = np.arange(among.size)
        whole = misfit(part)
        while part.size > 1:
            first, second = np.array_split(part, 2)
            share = misfit(first)
            is_first = abs(share) >= abs(whole - share)
            part, whole = (first, share) if is_first else (second, whole - share)
        return int(among[part[0]])
