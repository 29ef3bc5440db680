"""Making a faulty case small, and writing the script that reproduces it."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from oarlock.verify.case import Case, TensorSpec, leaves
from oarlock.verify.results import Finding
from oarlock.verify.settings import Settings

_ATTEMPTS = 60

_SCRIPT = '''"""Reproduces a fault of `oarlock verify` in one process, as a debugger needs."""

from oarlock.verify import reproduce

CASE = {line!r}
VERDICT = {verdict!r}
DETAIL = {detail!r}

raise SystemExit(reproduce(CASE, **{settings!r}))
'''


def script(line: str, finding: Finding, settings: Settings) -> str:
    return _SCRIPT.format(
        line=line, verdict=finding.verdict, detail=finding.detail, settings=asdict(settings)
    )


def _reshaped(case: Case, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Case:
    def leaf(value: Any) -> Any:
        if not isinstance(value, TensorSpec):
            return value
        shape = change(value.shape)
        strides = value.strides if len(shape) == len(value.shape) else None
        return TensorSpec(shape, value.dtype, strides)

    return case.map(leaf)


def _resized(old: int, new: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(new if size == old else size for size in shape)


def _renumbered(old: int, new: int, leaf: Any) -> Any:
    return new if type(leaf) is int and leaf == old else leaf


def _smaller(case: Case) -> Iterator[Case]:
    """Equal sizes shrink together, since they usually have to agree."""
    sizes = {size for spec in case.tensors for size in spec.shape}
    numbers = {leaf for leaf in leaves((case.args, case.kwargs)) if type(leaf) is int}
    for old in sorted(sizes | numbers, reverse=True):
        for new in dict.fromkeys(size for size in (1, 2, 3, old // 2) if 0 < size < old):
            resized = _reshaped(case, partial(_resized, old, new))
            if old in sizes:
                yield resized
            if old in numbers and old > 3:
                yield resized.map(partial(_renumbered, old, new))
    if rank := max((len(spec.shape) for spec in case.tensors), default=0):
        yield _reshaped(case, lambda shape: shape[1:] if len(shape) == rank > 1 else shape)
    for key in case.kwargs:
        yield replace(case, kwargs={k: value for k, value in case.kwargs.items() if k != key})


def _kind(finding: Finding) -> tuple[str, str]:
    """An error must stay the same error, or the case would shrink to one that is just invalid."""
    words = "".join(filter(str.isalpha, finding.detail))[:60]
    return finding.verdict, words if finding.verdict == "target_error" else ""


def shrunk(
    case: Case, finding: Finding, seconds: float
) -> Generator[str, Finding, tuple[Case, Finding]]:
    """The smallest case found with the same fault. It yields the lines that it wants judged."""
    tried, deadline = {str(case)}, time.monotonic() + seconds
    candidates = _smaller(case)
    while len(tried) <= _ATTEMPTS and time.monotonic() < deadline:
        candidate = next((other for other in candidates if str(other) not in tried), None)
        if candidate is None:
            break
        tried.add(str(candidate))
        found = yield str(candidate)
        if _kind(found) == _kind(finding):
            case, finding, candidates = candidate, found, _smaller(candidate)
    return case, finding
