import re

import pinn
import pytest
from matplotlib.image import imread


def test_approaches_the_exact_solution_and_plots_it(tmp_path, capsys):
    pinn.main(["--steps", "500", "--plot", str(tmp_path / "u.png")])
    assert float(re.search(r"relative L2 error: (\S+)", capsys.readouterr().out)[1]) < 0.05
    assert imread(tmp_path / "u.png").std() > 0.1


@pytest.mark.parametrize(("path", "cause"), [("u.txt", ".png, .svg"), ("none/u.png", "no folder")])
def test_a_bad_plot_path_is_refused_before_training(tmp_path, capsys, path, cause):
    with pytest.raises(SystemExit):
        pinn.main(["--plot", str(tmp_path / path)])
    assert cause in capsys.readouterr().err
