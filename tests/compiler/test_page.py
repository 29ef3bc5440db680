"""The examples in `docs/compile.md` do what they show."""

import doctest
from pathlib import Path

import oarlock as ol

PAGE = Path(__file__).parents[2] / "docs" / "compile.md"


def test_the_examples():
    ol.manual_seed(0)
    results = doctest.testfile(str(PAGE), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, PAGE.read_text("utf-8").count(">>> "))
