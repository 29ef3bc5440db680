import re
import runpy
import subprocess
from pathlib import Path

import numpy as np

import oarlock as ol
from tests.exporting import programs

EXAMPLE = Path(__file__).parents[2] / "examples" / "slopes.py"


def test_the_c_program_prints_what_python_computes(tmp_path, monkeypatch):
    programs.program("cc")
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, str(tmp_path / "exported")])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    program = programs.build(tmp_path / "exported", source=EXAMPLE.with_suffix(".c"))
    printed = re.findall(r"-?\d\.\d+", subprocess.check_output(program, text=True, env={}))
    expected = example["slopes"](ol.tensor([[0, 0], [1, 0.5], [-2, 3]])).values()
    table = np.column_stack([x.numpy(force=True) for x in expected])
    np.testing.assert_allclose(np.array(printed, float), table.ravel(), atol=2e-6)
