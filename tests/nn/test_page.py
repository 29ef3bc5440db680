"""The examples in `docs/nn.md` do what they show, and the names in it exist."""

import doctest
import re
from pathlib import Path

import oarlock as ol

PAGE = Path(__file__).parents[2] / "docs" / "nn.md"


def test_the_examples():
    ol.manual_seed(0)
    results = doctest.testfile(str(PAGE), False, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, PAGE.read_text("utf-8").count(">>> "))


def test_the_modules_that_it_names_exist():
    names = set(re.findall(r"`([A-Z]\w+)`", PAGE.read_text("utf-8"))) - {"True"}
    assert names and names <= set(ol.nn.__all__)
