"""The examples in the pages about compiled programs do what they show."""

import doctest
from pathlib import Path

import pytest

import oarlock as ol

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["compile.md", "scientific.md"])
def test_the_examples(name):
    page = DOCS / name
    ol.manual_seed(0)
    results = doctest.testfile(str(page), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, page.read_text("utf-8").count(">>> "))
