"""The examples in the pages on optimizers and checkpoints do what they show."""

import doctest
from pathlib import Path

import pytest

import oarlock as ol


@pytest.mark.parametrize("name", ["optim.md", "checkpoints.md"])
def test_the_examples(name, tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / name
    monkeypatch.chdir(tmp_path)
    ol.manual_seed(0)
    failed, attempted = doctest.testfile(
        str(page), False, optionflags=doctest.ELLIPSIS, encoding="utf-8"
    )
    assert (failed, attempted) == (0, page.read_text("utf-8").count(">>> "))
