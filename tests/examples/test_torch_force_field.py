import re

import pytest
import torch_force_field


def test_both_ways_learn_alike(capsys):
    torch_force_field.main(["--steps", "150"])
    output = capsys.readouterr().out
    runs = re.findall(r"(\w+): loss (\S+) -> (\S+), \S+ ms a step", output)
    (first, *eager), (second, *compiled) = runs
    eager, compiled = ([float(x) for x in losses] for losses in (eager, compiled))
    assert (first, second) == ("PyTorch", "Oarlock")
    assert eager[1] < eager[0] / 2
    assert compiled == pytest.approx(eager, abs=2e-5)
    traces, sizes = map(int, re.search(r"(\d+) traces for (\d+) sizes", output).groups())
    assert traces == 2 and sizes > 20


def test_a_missing_folder_is_one_line(tmp_path):
    with pytest.raises(SystemExit, match="no such folder"):
        torch_force_field.main(["--data", str(tmp_path / "absent")])
