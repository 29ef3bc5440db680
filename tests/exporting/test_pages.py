import re
from pathlib import Path

import numpy as np

from oarlock.exporting.library import Library
from tests.exporting import programs
from tests.exporting.networks import assert_close

DOCS = Path(__file__).parents[2] / "docs"


def run(page):
    programs.program("cc")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


def test_the_page_on_exporting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, points = run("export.md"), np.ones((3, 2), np.float32)
    expected = names["slopes"](names["ol"].asarray(points))
    assert_close(Library("exported")(points).values(), expected.values())


def test_the_page_on_simulators(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forces = run("simulators.md")["forces"]
    assert forces[0, 2] > 0 and np.abs(forces.sum(axis=0)).max() < 1e-9  # the atoms repel
