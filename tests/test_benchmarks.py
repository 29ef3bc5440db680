"""The benchmarks compare like with like. Nothing here is timed."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.__main__ import parse
from benchmarks.frameworks import Torch
from benchmarks.report import ratio
from benchmarks.worker import disagreement, flattened
from benchmarks.workloads import (
    WORKLOADS,
    critic,
    dpa3,
    equivariant,
    fno,
    message_passing,
    wave_function,
)

EXPECTED = {"x": np.array([1.0, 100.0])}


@pytest.mark.parametrize(
    ("results", "complaint"),
    [
        ({"x": np.float32([1.1, 100])}, "off by 0.1"),
        ({"x": np.float32([np.nan, 100])}, "off by nan"),
        ({"x": np.float32([[1, 100]])}, "float32(1, 2)"),
        (EXPECTED, "is float64"),
        ({}, "not ['x']"),
    ],
)
def test_wrong_results_are_noticed(results, complaint):
    assert complaint in disagreement(results, EXPECTED, "float32")


def test_the_ratio_is_to_the_best_peer_that_ran():
    assert ratio({"oarlock": 2.0, "torch": 9.0, "inductor": None, "jax": 5.0}) == 2.5
    assert ratio({"oarlock": None, "torch": 9.0}) is None


@pytest.mark.parametrize(
    "name", ["message_passing", "equivariant", "pinn", "transformer", "convnet"]
)
def test_a_compiled_model_gives_pytorchs_loss_and_gradients(name):
    ours, theirs = (
        flattened(step(*batches[0]))
        for step, batches in (
            WORKLOADS[name].build("oarlock", "float32"),
            WORKLOADS[name].build("torch", "float64"),
        )
    )
    assert disagreement(ours, theirs, "float32") is None


@pytest.mark.parametrize("name", ["fno", "critic", "wave_function"])
def test_a_smaller_one_does_so_with_no_step_in_numpy(name, monkeypatch):
    for module, size in (
        (fno, "BATCH"),
        (fno, "LAYERS"),
        (critic, "BATCH"),
        (wave_function, "LAYERS"),
    ):
        monkeypatch.setattr(module, size, 2)
    workload = WORKLOADS[name]
    if name == "wave_function":
        workload = replace(workload, data=partial(wave_function.data, particles=6, walkers=5))
    (step, (ours,)), (reference, (theirs,)) = (
        workload.build(fw, "float64") for fw in ("oarlock", "torch")
    )
    assert disagreement(flattened(step(*ours)), flattened(reference(*theirs)), "float64") is None
    assert "reference" not in step.explain(*ours)


@pytest.mark.only_on("webgpu", "cuda")
def test_a_model_gives_the_same_on_a_gpu(device, monkeypatch):
    for name, size in {"ATOMS": 8, "LAYERS": 1, "WIDTH": 8}.items():
        monkeypatch.setattr(message_passing, name, size)
    step, (batch,) = WORKLOADS["message_passing"].build("oarlock", "float32", device)
    assert (results := step(*batch))[0].device == device
    step, (batch,) = WORKLOADS["message_passing"].build("torch", "float64")
    assert disagreement(flattened(results), flattened(step(*batch)), "float32") is None


def test_a_gpu_leaves_out_what_cannot_run_there():
    options = parse(["--device", "cuda", "dpa3", "threads"])
    assert options.frameworks == ["oarlock", "torch", "inductor"]
    assert {row.unit for row in options.rows} == {"s"}
    with pytest.raises(SystemExit):
        parse(["--device", "webgpu", "--frameworks", "torch"])


def test_inductor_compiles_other_projects_models_only_when_asked():
    def rivals(*names):
        return {
            x.title: x.frameworks for x in parse(list(names)).rows if x.title.startswith("mace")
        }

    assert rivals()["mace: train"] == ("oarlock", "torch")
    assert not any("inductor" in frameworks for frameworks in rivals().values())
    assert all("inductor" in frameworks for frameworks in rivals("mace_inductor").values())


def test_the_equivariant_potential_is_unchanged_by_rotation():
    fw, rng = Torch("float64"), np.random.default_rng(0)
    weights, positions, species, *_, senders, receivers, _, _ = fw.arrays(equivariant.data(rng)[0])
    rotation = fw.xp.asarray(np.linalg.qr(rng.normal(size=(3, 3)))[0])
    before, after = (
        equivariant.potential(fw)(weights, x, species, senders, receivers)
        for x in (positions, positions @ rotation)
    )
    assert before.std() > 1e-3
    np.testing.assert_allclose(after, before, atol=1e-7)


def test_a_small_dpa3_gives_pytorchs_loss_and_gradients(monkeypatch):
    smaller = {"nlayers": 1, "n_dim": 32, "e_dim": 32, "e_rcut": 4.0, "e_rcut_smth": 3.5}
    monkeypatch.setattr(dpa3, "REPFLOW", dpa3.REPFLOW | smaller | {"a_sel": 4})
    test_a_compiled_model_gives_pytorchs_loss_and_gradients("dpa3")
