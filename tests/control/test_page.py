import doctest
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "control_flow.md"


def test_the_examples_in_the_docs_are_true():
    results = doctest.testfile(str(PAGE), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert results.attempted and not results.failed
