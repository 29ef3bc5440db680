"""What a sample record is. Each file beside this one lists the `RECORDS` of one operator family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Array:
    """Stands for a seeded random tensor among a call's arguments, also inside lists and tuples.

    With no `dtype`, the test chooses it from the record's `dtypes`. Values lie in [low, high).
    `make(rng, shape)` replaces them with a NumPy array of its own, such as a definite matrix.
    """

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    dtype: str | None = None
    make: Callable | None = None


class Call:
    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs


@dataclass(frozen=True)
class Record:
    """One operator's samples, from which every generic test draws.

    `name` is its key in `OPERATORS`. `calls` include one with a 0-size tensor. `reference` takes
    the same arguments with PyTorch tensors and returns tensors or NumPy arrays; by default it is
    the function of that name in `array_api_compat.torch`. `dtypes` names the kinds to try, of
    "bool", "integer", "floating" and "complex". `errors` pairs bad calls with what they raise.
    `exempt` maps a generic test that cannot apply to the operator to the reason: "values" (it is
    random or uninitialized), "derivatives", "vmap", "compiled" or "0-size".
    """

    name: str
    calls: Sequence[Call]
    reference: Callable | None = None
    dtypes: Sequence[str] = ("floating",)
    errors: Sequence[tuple[Call, type[Exception]]] = ()
    exempt: dict[str, str] = field(default_factory=dict)
