"""The operator reference is current, and the examples in docstrings are true."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import oarlock as ol
from oarlock.ops.dispatch.operator import OPERATORS

GENERATOR = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate_operators.py"))
PACKAGE = Path(ol.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if re.search(r"^ *>>> ", path.read_text(encoding="utf-8"), re.MULTILINE)
]


def test_the_pages_are_current():
    pages, docs = GENERATOR["pages"](), GENERATOR["DOCS"]
    assert {docs / "operators.md", *docs.glob("operators/*")} == pages.keys()
    for path, text in pages.items():
        written = path.read_text(encoding="utf-8").splitlines()
        assert written == text.splitlines(), "run make generate"


def test_every_public_name_is_on_a_page():
    text = "".join(GENERATOR["pages"]().values())
    names = [name for names in GENERATOR["public_members"]().values() for name in names]
    assert [x for x in names if f"`{x}(" not in text and f"`{x}`" not in text] == []


def test_the_reference_describes_every_operator():
    described = GENERATOR["public_members"]()
    assert [name for name, entry in OPERATORS.items() if entry.function not in described] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    module = importlib.import_module(name)
    ol.manual_seed(0)
    results = doctest.testmod(module, globs={"ol": ol, "F": ol.nn.functional}, verbose=False)
    assert results.failed == 0
    assert results.attempted == Path(module.__file__).read_text(encoding="utf-8").count(">>> ")
