"""The examples in `docs/torch.md` do what they show."""

import doctest
from pathlib import Path

import torch

PAGE = Path(__file__).parents[2] / "docs" / "torch.md"


def test_the_examples():
    torch.manual_seed(0)
    results = doctest.testfile(str(PAGE), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, PAGE.read_text("utf-8").count(">>> "))
