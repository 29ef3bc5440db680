"""Each spelling that `docs/pytorch.md` replaces differs as it says, and its replacement doesn't."""

import re
from pathlib import Path

import pytest
import torch

import oarlock as ol

PAGE = Path(__file__).parents[1] / "docs" / "pytorch.md"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def each_row(heading):
    (section,) = [part for part in PAGE.read_text().split("\n## ") if part.startswith(heading)]
    rows = re.findall(r"^\| `([^`]+)` \| [^|]+ \| `([^`]+)` \|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n| `") > 0
    return pytest.mark.parametrize(("spelling", "replacement"), rows, ids=[row[0] for row in rows])


def in_pytorch_s_terms(result):
    if isinstance(result, tuple):
        return tuple(map(in_pytorch_s_terms, result))
    return torch.from_dlpack(result) if isinstance(result, ol.Tensor) else result


def evaluate(source, xp):
    x = xp.tensor([[0.5, -1.5, 2.0], [3.0, 0.25, -4.0]])
    tensors = {"x": x, "v": x[0], "w": x[1, :2], "z": x + 1j, "i": xp.tensor([1, 0, 2])}
    return in_pytorch_s_terms(eval(source, {"torch": xp, "ol": xp, **tensors}))


def assert_same(ours, pytorch):
    torch.testing.assert_close(evaluate(ours, ol), evaluate(pytorch, torch))


@each_row("The same spelling")
def test_silent_differences(spelling, replacement):
    assert_same(replacement, spelling)
    ours, theirs = evaluate(spelling, ol), evaluate(spelling, torch)
    with pytest.raises((AssertionError, TypeError)):
        torch.testing.assert_close(ours, theirs)


@each_row("Spellings that are an error")
def test_refused_spellings(spelling, replacement):
    assert_same(replacement, spelling)
    with pytest.raises((TypeError, ValueError, OverflowError, RuntimeError)):
        evaluate(spelling, ol)


@each_row("Names that are missing")
def test_missing_names(spelling, replacement):
    assert_same(replacement, spelling)
    with pytest.raises((AttributeError, TypeError)):
        evaluate(spelling, ol)
