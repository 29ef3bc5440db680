"""Input values, seeded by the line."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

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
    """Either "normal" or one of `EDGES`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)


def seed_of(*parts: object) -> int:
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def uniform(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -9, 10, shape, dtype))
    values = rng.uniform(-2, 2, shape)
    return np.array(values + 1j * rng.uniform(-2, 2, shape) if dtype.kind == "c" else values, dtype)


def _give_edge(array: Any, edge: str, rng: np.random.Generator) -> None:
    flat, inexact = array.reshape(-1), is_inexact(array.dtype)
    if edge in ("normal", "duplicates", "transposed") or not flat.size:
        return
    some = rng.permutation(flat.size)[: max(2, flat.size // 4)]
    if edge == "one_zero":
        flat[flat == 0] = 1
        flat[some[0]] = 0
    elif edge == "zeros":
        flat[some] = 0
    elif edge == "ties":
        # The same few values in every tensor, so that operands tie with each other too.
        flat[:] = rng.choice([-1.5, 0.5, 1.0] if inexact else [1, 2], flat.size)
    elif edge == "infinities" and inexact:
        flat[some[:2]] = rng.permutation([np.inf, -np.inf])[: len(some)]
    elif edge == "nan" and inexact:
        flat[some[0]] = np.nan
    elif edge == "extremes" and array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        flat[some[:2]] = [limits.max, limits.min][: len(some)]


def named(arguments: Mapping[str, Any], arrays: Arrays) -> SimpleNamespace:
    """The arguments as a rule's options see them."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return leaf.name
        return arrays[leaf] if isinstance(leaf, TensorSpec) else leaf

    return SimpleNamespace(**mapped(plain, dict(arguments)))


def drawn(rule: Rule, arguments: Mapping[str, Any], seed: int, edge: str) -> Arrays:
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
                _give_edge(arrays[spec], edge, rng)
    for name, constraint in rule.inputs.items():
        for position, spec in enumerate(specs_in(arguments[name])):
            if spec.size:
                array = arrays[spec]
                free = widened(array) if is_inexact(array.dtype) else array
                draw = Draw(
                    free,
                    named(arguments, arrays),
                    rng,
                    position,
                    edge,
                )
                values = np.asarray(constraint(draw))
                values = values.reshape(spec.shape) if values.size == spec.size else values
                arrays[spec] = np.broadcast_to(values, spec.shape).astype(array.dtype, order="C")
    return arrays
