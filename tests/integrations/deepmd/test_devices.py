"""DPA3 on a GPU gives what it gives on the CPU."""

import numpy as np
import pytest
from ase import Atoms
from typer.testing import CliRunner

from oarlock.cli import app
from oarlock.integrations.deepmd import Calculator
from tests.integrations.deepmd import water


def deepmd(line):
    return CliRunner().invoke(app, ["deepmd", *line.split()], catch_exceptions=False)


@pytest.mark.only_on("webgpu", "cuda")
def test_training_resumes_there_and_its_model_predicts(folder, device):
    water.write_input(folder, training__disp_freq=1, training__save_freq=1)
    assert deepmd("train input.json --steps 3").exit_code == 0
    assert deepmd(f"train input.json -r model.ckpt-1 --steps 2 --device {device}").exit_code == 0
    curve, earlier = np.loadtxt("lcurve.out"), np.loadtxt("earlier-1/lcurve.out")
    np.testing.assert_allclose(curve[1:], earlier[1:], rtol=1e-2)  # the file has three digits

    frame, results = water.frame(0), []
    for place in "cpu", device:
        calculator = Calculator("model.ckpt-3", place)
        atoms = Atoms("OHH" * 3, frame.positions, cell=frame.cell, pbc=True, calculator=calculator)
        results.append([atoms.get_potential_energy(), *atoms.get_forces().flat])
    np.testing.assert_allclose(*results, rtol=0, atol=1e-5)  # of 1,400 eV, which needs float64


@pytest.mark.only_on("webgpu")
def test_a_float64_model_is_refused_with_advice(folder, device):
    water.write_input(folder, model__descriptor__precision="float64")
    done = deepmd(f"train input.json --device {device}")
    assert done.exit_code == 1 and '"precision": "float32"' in done.stderr
