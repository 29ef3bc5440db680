"""What a sample record is. Each file beside this one lists the `RECORDS` of one operator family."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.numerics import random_array

KINDS = ("bool", "integer", "floating", "complex")
TESTS = ("values", "half", "aliasing", "derivatives", "vmap", "compiled", "symbolic", "0-size")


@dataclass(frozen=True)
class Array:
    """Stands for a seeded random tensor among a call's arguments, also inside lists and tuples.

    With no `dtype`, the test chooses it from the record's `dtypes`. Values lie in [low, high).
    `make(rng, shape)` replaces them with a NumPy array of its own, such as a definite matrix; of
    a complex one, real dtypes take the real part.
    """

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    dtype: str | None = None
    make: Callable | None = None

    def draw(self, rng, default_dtype):
        dtype = np.dtype(self.dtype or default_dtype)
        if self.make is None:
            return random_array(rng, self.shape, dtype, self.low, self.high)
        made = np.asarray(self.make(rng, self.shape))
        return (made if dtype.kind == "c" else made.real).astype(dtype, order="C")


class Call:
    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.skips = ()

    def without(self, *names):
        """Keep this one call out of some `TESTS` or `KINDS`, as a tie is kept from derivatives."""
        assert set(names) <= {*TESTS, *KINDS}
        self.skips = names
        return self

    def __repr__(self):
        keywords = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        return f"Call({', '.join([*map(repr, self.args), *keywords])})"


@dataclass(frozen=True)
class Record:
    """One operator's samples, from which every generic test draws.

    `name` is its key in `OPERATORS`. `calls` include one with a 0-size tensor. `reference` takes
    the same arguments with PyTorch tensors and returns tensors or NumPy arrays; by default it is
    the function of that name in `array_api_compat.torch`. `dtypes` names the `KINDS` to try.
    `errors` pairs bad calls with what they raise.

    `exempt` maps one of the `TESTS` that cannot apply to the operator to the reason: "values" (it
    is random or uninitialized), "half" (it refuses half types), "aliasing" (it returns a view
    where the reference copies, or the reverse), "symbolic" (it needs a size as a Python number),
    "derivatives", "vmap", "compiled" or "0-size".
    """

    name: str
    calls: Sequence[Call]
    reference: Callable | None = None
    dtypes: Sequence[str] = ("floating",)
    errors: Sequence[tuple[Call, type[Exception]]] = ()
    exempt: dict[str, str] = field(default_factory=dict)


def all_records():
    """The records of every file beside this one."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [importlib.import_module(f"{__package__}.{name}") for name in names]
    return [record for module in modules for record in getattr(module, "RECORDS", ())]
