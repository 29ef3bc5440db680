import re

import pinn
import pytest
from matplotlib.image import imread

import oarlock as ol
from tests.explanations import steps_of


def test_approaches_the_exact_solution_and_plots_it(tmp_path, capsys):
    pinn.main(["--steps", "500", "--plot", str(tmp_path / "u.png")])
    assert float(re.search(r"relative L2 error: (\S+)", capsys.readouterr().out)[1]) < 0.05
    assert imread(tmp_path / "u.png").std() > 0.1


def test_an_earlier_plot_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pinn, "train", lambda *_: pinn.Solution())
    (tmp_path / "pinn.png").write_text("earlier")
    pinn.main([])
    assert (tmp_path / "pinn.png").read_text() == "earlier"
    assert imread(tmp_path / "pinn-2.png").std() > 0.1


@pytest.mark.only_on("webgpu", "cuda")
def test_a_gpu_follows_the_cpu_with_one_segment(device):
    losses = {}
    for place in "cpu", device:
        ol.manual_seed(0)
        u = pinn.Solution().to(place)
        step = pinn.training_step(u, ol.optim.AdamW(u.parameters(), lr=1e-2), place)
        losses[place] = [step().item() for _ in range(6)]
    assert losses[device] == pytest.approx(losses["cpu"], rel=1e-4)
    assert step.stats().traces == 1
    *generator, last = steps_of(step.explain())
    assert last == f"segment on {device}"
    assert all(line.startswith(("on the CPU", "move")) for line in generator)


@pytest.mark.parametrize(("path", "cause"), [("u.txt", ".png, .svg"), ("none/u.png", "no folder")])
def test_a_bad_plot_path_is_refused_before_training(tmp_path, capsys, path, cause):
    with pytest.raises(SystemExit):
        pinn.main(["--plot", str(tmp_path / path)])
    assert cause in capsys.readouterr().err
