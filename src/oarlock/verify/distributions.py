"""Whether two random operators draw from the same distribution."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import Any

import numpy as np

from oarlock.verify.case import widened

_QUANTILES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_STANDARD_ERRORS = 8


def repeats(outputs: int, inputs: int) -> int:
    """How many calls to make on each side, given the elements that one gives and takes."""
    return max(min(4000 // max(outputs, 1), 1_000_000 // max(inputs, 1), 200), 24)


def _rows(draws: Sequence[Any]) -> Any:
    rows = widened(np.array([np.ravel(draw) for draw in draws]))
    return np.concatenate([rows.real, rows.imag], 1) if rows.dtype.kind == "c" else rows


def _excess(first: Any, second: Any, size: int) -> float:
    """By how many standard errors the calls' `first` shares exceed the `second`."""
    error = np.sqrt(sum(s.var(ddof=1) / len(s) for s in (first, second)) + 0.01 / size)
    return float((first.mean() - second.mean()) / error)


def gradient_difference(actual: Sequence[Any], expected: Sequence[Any], slack: float) -> str:
    """Like `distribution_difference`, for values that rounding may move by much of their size.

    A gradient may cancel to noise, or be the same in every call. So one side's share under a level
    is only held to be at most the other side's under a slightly higher level.
    """
    sides = ours, theirs = _rows(actual), _rows(expected)
    if not theirs.size or not np.isfinite(theirs).all():
        return ""
    if not np.isfinite(ours).all():
        return "some draws are not finite"
    for level in np.quantile(theirs, _QUANTILES, method="nearest"):
        margin = slack * (abs(level) + max(np.median(np.abs(theirs)), 1))
        for low, (one, other) in product((level - 2 * margin, level + margin), permutations(sides)):
            shares = (one <= low).mean(1), (other <= low + margin).mean(1)
            if _excess(*shares, theirs.size) > _STANDARD_ERRORS:
                found, wanted = (f"{np.mean(rows <= low):.1%}" for rows in sides)
                return f"{found} of the draws are at most {low:.4g}, expected {wanted}"
    return ""


def distribution_difference(actual: Sequence[Any], expected: Sequence[Any], slack: float) -> str:
    """How the draws differ, or "" if they don't. `slack` is the relative rounding of a value.

    A call gives the share of its elements that lie under each of several levels, plainly and with
    a fixed sign for each position. Calls are independent even where the elements of one are not,
    as in dropout of whole channels, so the test is Welch's, over calls.
    """
    ours, theirs = _rows(actual), _rows(expected)
    if not theirs.size:
        return ""
    if np.isfinite(theirs).all() and not np.isfinite(ours).all():
        return "some draws are not finite"
    signs = np.random.default_rng(0).choice([-1, 1], theirs.shape[1])
    levels = np.quantile(theirs, _QUANTILES, method="nearest")
    margins = slack * np.abs(levels) + 1e-30
    for level in (*(levels + margins), *(levels - margins)):
        for weights in (1, signs):
            shares = [((rows <= level) * weights).mean(1) for rows in (ours, theirs)]
            if abs(_excess(shares[0], shares[1], theirs.size)) > _STANDARD_ERRORS:
                if weights is signs:
                    return f"the draws up to {level:.4g} are at other positions"
                found, wanted = (f"{share.mean():.1%}" for share in shares)
                return f"{found} of the draws are at most {level:.4g}, expected {wanted}"
    return ""
