import re

import neural_ode
import pytest
from matplotlib.image import imread


def test_predicts_a_new_swing_and_keeps_an_earlier_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "neural_ode.png").write_text("earlier")
    neural_ode.main(["--steps", "500"])
    assert float(re.search(r"as long: (\S+)", capsys.readouterr().out)[1]) < 0.15
    assert (tmp_path / "neural_ode.png").read_text() == "earlier"
    assert imread(tmp_path / "neural_ode-2.png").std() > 0.05


@pytest.mark.parametrize(
    ("path", "cause"), [("u.txt", "--plot needs"), ("none/u.png", "no folder")]
)
def test_a_bad_plot_path_is_refused_before_training(tmp_path, capsys, path, cause):
    with pytest.raises(SystemExit):
        neural_ode.main(["--plot", str(tmp_path / path)])
    assert cause in capsys.readouterr().err
