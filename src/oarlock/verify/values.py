"""Input values, seeded by the line."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.verify import chunks
from oarlock.verify.case import DTYPES, Symbol, TensorSpec, is_inexact, mapped, specs_in, widened
from oarlock.verify.registry import Rule

EDGES = (
    "one_zero",
    "zeros",
    "ties",
    "duplicates",
    "infinities",
    "nan",
    "extremes",
    "transposed",
)
Arrays = dict[TensorSpec, Any]


@dataclass(frozen=True)
class Draw:
    """What a constraint is given. It returns the tensor's values, which are cast and broadcast."""

    values: Any
    """The unconstrained values: within ±2, or ±9 for integers, and then given their edge."""
    a: SimpleNamespace
    """The call's arguments by name, with NumPy arrays for tensors."""
    rng: np.random.Generator
    position: int
    """Which of its parameter's tensors this is."""
    edge: str
    """The name of the draw, such as "normal" or one of `EDGES`."""
    scale: float = 1
    """What the floats in `values` have been multiplied by, to come near an epsilon."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)


@dataclass(frozen=True)
class Elementwise:
    """A constraint that treats all elements alike, and so can take a large tensor in pieces."""

    function: Callable[[Draw], Any]

    def __call__(self, draw: Draw) -> Any:
        return self.function(draw)


@dataclass(frozen=True)
class Plan:
    """One draw of a case's values."""

    edge: str = "normal"
    turn: int = 0
    """Tells apart the draws of one name."""
    pivots: Sequence[float] = ()
    """The values at which the call may take another branch."""
    scale: float = 1
    """A factor for all floats."""


def seed_of(*parts: object) -> int:
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def uniform(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    array = np.empty(shape, dtype)
    if dtype.kind == "b":
        chunks.fill(array, lambda n: rng.random(n) < 0.5)
    elif dtype.kind in "iu":
        chunks.fill(array, lambda n: rng.integers(0 if dtype.kind == "u" else -9, 10, n, dtype))
    else:
        for part in ("real", "imag")[: 1 + (dtype.kind == "c")]:
            for piece in chunks.pieces(array):
                getattr(piece, part)[:] = rng.uniform(-2, 2, piece.size)
    return array


def held(values: Sequence[float], dtype: np.dtype[Any]) -> list[Any]:
    """Those of `values` that `dtype` has exactly."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [int(x) for x in values if limits.min <= x <= limits.max and x == int(x)]
    return [x for x in values if x != x or np.array(float(x)).astype(dtype).item() == x]


def around(pivots: Sequence[float], dtype: np.dtype[Any], exactly: bool) -> list[Any]:
    """A value on either side of each pivot, and if `exactly`, the pivots too."""
    finite, sides = sorted({x for x in pivots if math.isfinite(x)}), []
    for pivot in finite:
        if is_inexact(dtype):
            gap = min((abs(pivot - other) for other in finite if other != pivot), default=math.inf)
            step = 0.37 * min(gap, max(1, abs(pivot) / 2))
            sides += [x for x in (pivot - step, pivot + step) if np.isfinite(dtype.type(x))]
        else:
            sides += held([math.ceil(pivot) - 1, math.floor(pivot) + 1], dtype)
    return (held(pivots, dtype) if exactly else []) + sides


def _give_pivots(flat: Any, plan: Plan, rng: np.random.Generator) -> None:
    """The values take turns with those that are there, so that few draws have them all."""
    pool = np.array(around(plan.pivots, flat.dtype, plan.edge == "at_branches"), flat.dtype)
    for piece in chunks.pieces(flat):
        slots = (rng.permutation(piece.size) + plan.turn * piece.size) % (pool.size + 1)
        piece[slots < pool.size] = pool[slots[slots < pool.size]]


def _give_extremes(flat: Any, edge: str, rng: np.random.Generator) -> None:
    inexact = is_inexact(flat.dtype)
    if flat.size <= chunks.CHUNK:
        some = rng.permutation(flat.size)[: max(2, flat.size // 4)]
    else:  # a kernel that counts in 32 bits misses the end
        some = np.append(flat.size - 1, rng.choice(flat.size - 1, chunks.CHUNK // 4))
    if edge == "one_zero":
        for piece in chunks.pieces(flat):
            piece[piece == 0] = 1
        flat[some[0]] = 0
    elif edge == "one_nonzero":
        flat[:] = 0
        flat[some[0]] = 1
    elif edge == "zeros":
        flat[some] = 0
    elif edge == "ties":
        # The same few values in every tensor, so that operands tie with each other too.
        chunks.fill(flat, lambda n: rng.choice([-1.5, 0.5, 1.0] if inexact else [1, 2], n))
    elif edge == "infinities" and inexact:
        flat[some[:2]] = rng.permutation([np.inf, -np.inf])[: len(some)]
    elif edge == "nan" and inexact:
        flat[some[0]] = np.nan
    elif edge == "extremes" and flat.dtype.kind in "iu":
        limits = np.iinfo(flat.dtype)
        flat[some[:2]] = [limits.max, limits.min][: len(some)]


def _give_edge(array: Any, plan: Plan, rng: np.random.Generator) -> None:
    flat, kind = array.reshape(-1), array.dtype.kind
    if plan.edge in ("normal", "redrawn", "duplicates", "transposed") or not flat.size:
        return
    if plan.edge == "mirrored":
        for piece in chunks.pieces(flat):
            piece[:] = ~piece if kind == "b" else 9 - piece if kind == "u" else -piece
    elif plan.edge in ("small", "tiny"):
        for piece in chunks.pieces(flat) if is_inexact(flat.dtype) else ():
            piece[:] = widened(piece) * plan.scale
    elif plan.edge == "all_zero":
        flat[:] = 0
    elif plan.edge == "equal":
        flat[:] = 1 if kind == "b" else next(filter(None, held(plan.pivots, flat.dtype)), 1)
    elif not plan.edge.endswith("_branches"):
        _give_extremes(flat, plan.edge, rng)
    elif kind != "b":
        _give_pivots(flat, plan, rng)


def named(arguments: Mapping[str, Any], arrays: Arrays) -> SimpleNamespace:
    """The arguments as a rule's options see them."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return leaf.name
        return arrays[leaf] if isinstance(leaf, TensorSpec) else leaf

    return SimpleNamespace(**mapped(plain, dict(arguments)))


def drawn(rule: Rule, arguments: Mapping[str, Any], seed: int, plan: Plan) -> Arrays:
    """Values for every tensor among `arguments`, within the rule's constraints."""
    rng = np.random.default_rng(seed)
    arrays: Arrays = {}
    for name, value in arguments.items():
        for spec in specs_in(value):
            dtype = DTYPES[spec.dtype]
            if name in rule.static and dtype.kind in "iu":
                arrays[spec] = np.asarray(rng.integers(1, 4, spec.shape, dtype))
            else:
                arrays[spec] = uniform(rng, spec.shape, dtype)
            if name not in rule.static:
                _give_edge(arrays[spec], plan, rng)
    for name, constraint in rule.inputs.items():
        for position, spec in enumerate(specs_in(arguments[name])):
            if not spec.size:
                continue
            array, a = arrays[spec], named(arguments, arrays)
            is_split = isinstance(constraint, Elementwise) and spec.size > chunks.CHUNK
            for part in chunks.pieces(array) if is_split else [array]:
                free = widened(part) if is_inexact(part.dtype) else part.copy()
                values = np.asarray(constraint(Draw(free, a, rng, position, plan.edge, plan.scale)))
                values = values.reshape(part.shape) if values.size == part.size else values
                part[...] = np.broadcast_to(values, part.shape).astype(part.dtype)
    return arrays
