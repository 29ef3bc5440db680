"""The forward Laplacian: values that carry their Jacobian, and the sum of their second derivatives.

For y = f(x), with a first axis of directions in each J:

    J(y) = f'(x) J(x)          L(y) = f'(x) L(x) + sum of f''(x)[J(x), J(x)] over the directions

So a linear layer takes one row for each direction and one for L, where the trace of a Hessian
takes two for each direction in each of two passes. Both derivatives come from the primitive's own
`jvp`, the second by differentiating that rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

from oarlock.autodiff import sparsity
from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual, split
from oarlock.autodiff.sparsity import Slope
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Params, Value, changed, new_level
from oarlock.ir.primitive import Linear, Linearity, Nesting, Primitive, bind
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.matmul import matmul
from oarlock.primitives.matrices import identity_like, slogdet, solve
from oarlock.primitives.movement import broadcast, diagonal, filled_like, moved, reshaped, swapped
from oarlock.primitives.reductions import reduce

Values: TypeAlias = Sequence[Value]
Rule: TypeAlias = Callable[[Values, Values, Values], Values]  # tangents, results and operands


class Jet(Dual):
    """Its `tangent` is the Laplacian, or None. Its Jacobian is one dense slope, or sparse ones."""

    __slots__ = ("slopes",)

    def __init__(self, inner: Value, level: Level, tangent: Value, slopes: Sequence[Slope]) -> None:
        super().__init__(inner, level, tangent)
        self.slopes = slopes

    def around(self, inner: Value) -> Value:
        return Jet(inner, self.level, self.tangent, self.slopes)

    def handle(self, primitive: Primitive, operands: Values, params: Params) -> Value:
        step = Step(operands, self.level)
        out = bind(primitive, *step.primals, **params)
        results = out if type(out) is tuple else (out,)
        if not any(y.dtype in dtypes.INEXACT for y in results):
            return out
        if primitive is slogdet and results[0].dtype in dtypes.FLOATING:
            return results[0], step.log_determinant(results[1])
        if primitive is reduce and params["op"] == "add":
            return step.sum(out, params["axes"])

        def rule(tangents: Values, results: Values, primals: Values) -> Values:
            if isinstance(primitive, Nesting):
                return [t for _, t in primitive.push_forward(tangents, primals, params)]
            if type(out) is tuple:
                return primitive.jvp(tangents, tuple(results), *primals, **params)  # type: ignore[no-any-return]
            return [primitive.jvp(tangents, results[0], *primals, **params)]

        varying = sum(map(bool, step.slopes))
        jets = step.follow(
            rule,
            results,
            step.sparse_sets(primitive, out, params),
            is_linear=isinstance(primitive, Linear)
            or primitive.linearity is Linearity.ADDITIVE
            or (primitive.linearity is Linearity.BILINEAR and varying == 1),
            is_scalar=isinstance(primitive, ew.Elementwise) and varying == 1,
        )
        return tuple(jets) if type(out) is tuple else jets[0]


@contextmanager
def laplacian_level(x: Value) -> Iterator[Jet]:
    """Enters the transformation, and gives its variable."""
    with changed(device=x.device):
        slope = sparsity.of_input(x)
    with new_level() as level, changed(inlines=True):
        vars(level).update(groups=x.shape[0] if x.shape else 1)
        yield Jet(x, level, None, [slope])


def jacobian_of(value: Value, level: Level) -> Value:
    """With the directions first, or None."""
    return Step([value], level).dense_set().tangents[0]


class _Set(NamedTuple):
    """A batch of tangents, or None, for each operand. They make one slope of each result."""

    tangents: list[Value]
    owners: Any


class Step:
    """One call of a function on operands, of which some are the `Jet`s of a level."""

    def __init__(self, operands: Values, level: Level) -> None:
        self._level, self._groups = level, vars(level)["groups"]
        self.primals, self._laplacians = zip(*(split(x, level) for x in operands))
        self.slopes = [() if x is inner else x.slopes for x, inner in zip(operands, self.primals)]

    def dense_set(self) -> _Set:
        return _Set([sparsity.dense(own, self._groups) for own in self.slopes], None)

    def sparse_sets(self, primitive: Primitive, out: Value, params: Params) -> list[_Set] | None:
        """None if the result's Jacobian is dense, or may as well be."""
        sets: list[_Set] = []
        for i, (values, owners) in ((i, x) for i, own in enumerate(self.slopes) for x in own):
            owners = sparsity.owners_after(primitive, i, owners, self.primals, out, params)
            if owners is None:
                return None
            for k, other in enumerate(sets):
                if (both := sparsity.merged(other.owners, owners)) is not None:
                    other.tangents[i] = ew.add_all(other.tangents[i], values)
                    sets[k] = other._replace(owners=both)
                    break
            else:
                sets.append(
                    _Set([values if k == i else None for k in range(len(self.slopes))], owners)
                )
        return sets if 2 * len(sets) < self._groups else None

    def follow(
        self,
        rule: Rule,
        results: Values,
        sets: Sequence[_Set] | None = None,
        *,
        is_linear: bool = False,
        is_scalar: bool = False,
    ) -> list[Value]:
        """The `results` with their derivatives. `is_scalar` is for an elementwise f(x)."""
        sets, primals = sets or [self.dense_set()], self.primals
        firsts = [_mapped(lambda t: rule(t, results, primals), x.tangents) for x in sets]
        terms: list[Values] = [[None] * len(results)]
        if any(x is not None for x in self._laplacians):
            terms.append(rule(self._laplacians, results, primals))
        for i, j in () if is_linear else combinations_with_replacement(range(len(sets)), 2):
            is_shared: Any = i == j or sets[i].owners == sets[j].owners
            if i == j or is_shared.any():
                a, b = sets[i].tangents, sets[j].tangents
                is_real = all(x.dtype not in dtypes.COMPLEX for x in (*primals, *results))
                if is_scalar and is_real:
                    found = self._scalar_curvature(rule, results, a, b)
                else:
                    found = self._curvature(rule, results, a, b, firsts[j])
                if i != j:
                    found = [
                        x if x is None else ew.select(is_shared, ew.add(x, x), 0) for x in found
                    ]
                terms.append(found)
        return [
            self._jet(y, ew.add_all(*own), [Slope(t, x.owners) for t, x in zip(slopes, sets)])
            for y, own, slopes in zip(results, zip(*terms), zip(*firsts))
        ]

    def _jet(self, y: Value, laplacian: Value, slopes: Sequence[Slope]) -> Value:
        slopes = [slope for slope in slopes if slope.values is not None]
        return Jet(y, self._level, laplacian, slopes) if slopes else y

    def _second(self, rule: Rule, results: Values, a: Values, b: Values, along_b: Values) -> Values:
        """f''[a, b], given `along_b`, which is f'[b]."""
        with new_level() as level:
            results, primals = (
                [x if t is None else Dual(x, level, t) for x, t in zip(values, tangents)]
                for values, tangents in ((results, along_b), (self.primals, b))
            )
            return [split(t, level)[1] for t in rule(a, results, primals)]

    def _curvature(
        self, rule: Rule, results: Values, a: Values, b: Values, along_b: Values
    ) -> Values:
        def second(all_three: Values) -> Values:
            count = len(a)
            return self._second(
                rule,
                results,
                all_three[:count],
                all_three[count : 2 * count],
                all_three[2 * count :],
            )

        return [x if x is None else _total(x, 0) for x in _mapped(second, [*a, *b, *along_b])]

    def _scalar_curvature(self, rule: Rule, results: Values, a: Values, b: Values) -> Values:
        """The sum over the directions comes first."""
        products = [x if x is None else _total(ew.mul(x, y), 0) for x, y in zip(a, b)]
        ones = [x if x is None else filled_like(x, 1) for x in products]
        return self._second(rule, results, products, ones, rule(ones, results, self.primals))

    def sum(self, out: Value, axes: Sequence[int]) -> Value:
        (laplacian,) = self._laplacians
        slopes = [sparsity.summed(slope, axes, self._groups) for slope in self.slopes[0]]
        if any(slope.owners is None for slope in slopes):
            slopes = [Slope(sparsity.dense(slopes, self._groups), None)]
        return self._jet(out, None if laplacian is None else _total(laplacian, *axes), slopes)

    def log_determinant(self, out: Value) -> Value:
        """With m = J @ inv(a): J' = tr(m), and L' = tr(L @ inv(a)) - sum of tr(m @ m)."""
        (a,), (laplacian,), (jacobian,) = self.primals, self._laplacians, self.dense_set().tangents
        inverse, (*batch, n, _) = solve(a, identity_like(a), part="all"), a.shape
        axis, jacobian = len(batch), moved(jacobian, 0, len(batch))
        rows = reshaped(jacobian, (*batch, numel(jacobian.shape[axis:-1]), n))
        m = reshaped(matmul(rows, inverse), jacobian.shape)
        total = ew.neg(_total(ew.mul(m, swapped(m)), axis, axis + 1, axis + 2))
        if laplacian is not None:
            total = ew.add(total, _total(ew.mul(laplacian, swapped(inverse)), axis, axis + 1))
        return self._jet(out, total, [Slope(moved(_total(diagonal(m), axis + 1), axis, 0), None)])


def _total(x: Value, *axes: int) -> Value:
    return reduce(x, op="add", axes=axes)


def _mapped(function: Callable[[Values], Values], batches: Values) -> Values:
    """`vmap` along the directions, for values of which some are None."""
    size: Size = next(x.shape[0] for x in batches if x is not None)
    with new_level() as level:
        vars(level).update(randomness="error", batch_size=size)
        found = function([x if x is None else Batched(x, level) for x in batches])

    def stacked(y: Value) -> Value:
        is_mapped = isinstance(y, Batched) and y.level is level
        return y.inner if is_mapped else broadcast(y, shape=(size, *y.shape))

    return [y if y is None else stacked(y) for y in found]
