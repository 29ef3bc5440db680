import math
import re

import fno
import numpy as np
from matplotlib.image import imread

import oarlock as ol


def test_the_solver_lets_a_taylor_green_vortex_decay_in_place():
    x = ol.arange(16) * (2 * math.pi / 16)
    start = (ol.sin(2 * x)[:, None] * ol.sin(x))[None]
    decay = math.exp(-5 * fno.VISCOSITY * fno.DT * fno.SOLVER_STEPS)
    np.testing.assert_allclose(fno.simulate(start).numpy(), decay * start.numpy(), atol=1e-5)


def test_it_learns_the_flow_and_plots_it(tmp_path, capsys, monkeypatch):
    for name, size in {"SAMPLES": 64, "LAYERS": 2}.items():
        monkeypatch.setattr(fno, name, size)
    fno.main(["--steps", "200", "--plot", str(tmp_path / "flow.png")])
    found, unchanged = map(
        float, re.search(r"grid: (\S+) \((\S+)", capsys.readouterr().out).groups()
    )
    assert found < unchanged / 2
    assert imread(tmp_path / "flow.png").std() > 0.1
