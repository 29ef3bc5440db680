from pathlib import Path

import numpy as np
import pytest

from oarlock.integrations.deepmd import files, options
from oarlock.integrations.deepmd.outputs import Outputs
from tests.integrations.deepmd import water


class Note(str):
    """Stands in for a model."""

    def write(self, path):
        path.write_text(self)


def run(name, steps, restart=None, column="rmse", **changes):
    """Saves and records at each of `steps`, after the one before the first."""
    chosen = {f"training__{key}": value for key, value in changes.items()}
    outputs = Outputs(options.read(water.write_input(Path(), **chosen))["training"], 40)
    outputs.begin(steps[0] - 1, restart and files.located(Path(restart)))
    for step in steps:
        outputs.save(step, Note(f"{name}{step}"))
        outputs.record(step, 0.1, {column: 1.0}, None)


def notes(folder="."):
    return sorted(path.read_text() for path in Path(folder).glob("model.ckpt-*.dp"))


def curve(folder="."):
    return np.loadtxt(Path(folder, "lcurve.out"), ndmin=2)[:, 0].tolist()


def newest(path="."):
    return files.located(Path(path)).read_text()


@pytest.fixture(autouse=True)
def finished(folder):
    run("a", [1, 2, 3])


def test_a_new_run_moves_the_whole_earlier_one():
    run("b", [1, 2])
    assert (notes("earlier-1"), curve("earlier-1")) == (["a1", "a2", "a3"], [1, 2, 3])
    assert (notes(), curve()) == (["b1", "b2"], [1, 2])
    assert (newest("earlier-1"), newest(), newest("model.ckpt")) == ("a3", "b2", "b2")


def test_a_restart_from_an_earlier_step_loses_nothing():
    run("b", [2, 3, 4], "model.ckpt-1", max_ckpt_keep=2)
    assert (notes("earlier-1"), curve("earlier-1")) == (["a2", "a3"], [1, 2, 3])
    assert (notes(), curve()) == (["a1", "b3", "b4"], [1, 2, 3, 4])


@pytest.mark.parametrize(("restart", "step"), [(None, 0), (Path("model.ckpt-2.dp"), 2)])
def test_a_run_that_dies_before_it_saves_leaves_no_false_pointer(restart, step):
    Outputs(options.read(Path("input.json"))["training"], 40).begin(step, restart)
    if restart:
        assert newest() == newest("model.ckpt") == "a2"
    else:
        assert not Path("checkpoint").exists() and not Path("model.ckpt.dp").is_symlink()


def test_a_restart_from_another_runs_checkpoint_is_a_new_run():
    Path("other.dp").write_text("x3")
    run("b", [4], "other.dp", max_ckpt_keep=1)
    assert (notes("earlier-1"), notes(), curve()) == (["a1", "a2", "a3"], ["b4"], [4])


def test_only_an_input_that_asks_deletes_the_checkpoints_that_it_continues():
    run("b", range(4, 10), ".")
    assert notes() == ["a1", "a2", "a3", "b5", "b6", "b7", "b8", "b9"]
    Path("model.ckpt-2.dp").chmod(0o444)
    run("c", [10], "model.ckpt", max_ckpt_keep=2)
    assert (notes(), curve()) == (["a2", "b9", "c10"], list(range(1, 11)))
    assert not Path("earlier-1").exists()


def test_a_curve_that_was_cut_short_or_has_other_columns_is_not_appended_to():
    with open("lcurve.out", "a") as file:
        file.write("      ")
    run("b", [4], ".")
    assert curve() == [1, 2, 3, 4]
    run("c", [5], ".", column="mae")
    assert (curve("earlier-2"), curve()) == ([1, 2, 3, 4], [5])


def test_files_in_the_place_of_the_link_and_the_pointer_are_kept():
    Path("model.ckpt.dp").unlink()
    theirs = {"model.ckpt.dp": "a copy", "checkpoint": "model.ckpt-9.pt", "model.ckpt.pt": "pt"}
    for name, text in {**theirs, "model.ckpt-4.pt": ""}.items():
        Path(name).write_text(text)
    run("b", [4], "model.ckpt-3")
    assert Path("model.ckpt.pt").read_text() == theirs.pop("model.ckpt.pt")
    assert {path.name: path.read_text() for path in Path("earlier-1").iterdir()} == theirs


def test_checkpoints_in_another_folder_move_within_it():
    for name in "bc":
        run(name, [1, 2], save_dir="scratch")
    assert (notes(), notes("scratch/earlier-1")) == (["a1", "a2", "a3"], ["b1", "b2"])
    assert (newest("scratch/earlier-1"), newest(), newest("model.ckpt")) == ("b2", "c2", "c2")
