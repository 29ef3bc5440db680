"""The examples in `docs/distributed.md` do what they show."""

import doctest
from pathlib import Path

import oarlock as ol

PAGE = Path(__file__).parents[2] / "docs" / "distributed.md"


def test_the_examples():
    text = PAGE.read_text("utf-8")
    assert doctest.testfile(str(PAGE), False, encoding="utf-8") == (0, text.count(">>> "))
    assert [name for name in ol.distributed.__all__ if name not in text] == []
