from pathlib import Path

import numpy as np
import pytest
from deepmd.dpmodel.loss.ener import EnergyLoss
from oarlock.integrations.deepmd.internals import weights_of

from oarlock.integrations.deepmd import files, options
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.training import Trainer
from tests.integrations.deepmd import pytorch_route, water

CHECKPOINT = Path("model.ckpt")


def trainer(restart=None, init_model=None, **changes):
    chosen = options.read(water.write_input(Path(), **changes))
    return Trainer(chosen, restart=restart, init_model=init_model)


def test_training_across_a_restart_takes_pytorchs_steps(folder):
    ours, chosen = trainer(), options.read(folder / "input.json")
    theirs, torch = pytorch_route.converted(ours.potential.model()), pytorch_route.torch
    optimizer = torch.optim.AdamW(theirs.parameters(), weight_decay=0.1)
    wanted = EnergyLoss(1.0, **chosen["loss"]).label_requirement
    batch = Dataset(chosen["training"]["training_data"], ["O", "H"], wanted).sample()
    columns = []
    for step in range(5):
        rate = optimizer.param_groups[0]["lr"] = 0.01 * 0.1 ** (step // 2 / 20)
        loss, errors = pytorch_route.loss(theirs, batch, chosen, rate)
        columns.append(errors)
        optimizer.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.05) > 0.05
        optimizer.step()

    rows = [*ours.run(3), *trainer(restart=CHECKPOINT).run(5)]
    assert [row and row.step for row in rows] == [1, None, 3, 4, 5]
    assert np.loadtxt("lcurve.out")[:, 0].tolist() == [1, 3, 4, 5]
    for row in filter(None, rows):
        assert row.training == pytest.approx(columns[row.step - 1], rel=1e-3)
    expected = pytorch_route.weights(theirs)
    for name, found in weights_of(files.read(CHECKPOINT).model).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-4, err_msg=name)


def test_one_program_fits_systems_and_batches_of_any_size(folder):
    water.write_system(folder / "open", 4, 2, periodic=False)
    water.write_system(folder / "large", 6, 4)
    data = {"systems": ["one", "open", "large"], "batch_size": [1, 2, 3]}
    training = trainer(training__training_data=data, training__max_ckpt_keep=2)
    rows = list(filter(None, training.run(40)))
    assert {np.isnan(row.training["rmse_v"]) for row in rows} == {False, True}
    stats = training.step.program.stats()
    assert (stats.calls, stats.traces, stats.compiles) == (40, 1, 1)
    assert sorted(x.name for x in folder.glob("*-*.dp")) == ["model.ckpt-38.dp", "model.ckpt-40.dp"]

    begun = trainer(init_model=CHECKPOINT, training__training_data=data)
    assert begun.done == 0
    for name, x in begun.potential.weights.items():
        assert x.tolist() == training.potential.weights[name].tolist()
        assert not begun.step.optimizer_state[name]["exp_avg"].any()
    with pytest.raises(ValueError, match=r"model\.descriptor\.repflow\.e_rcut is 4\.5, not 4\.0"):
        trainer(restart=CHECKPOINT, model__descriptor__repflow__e_rcut=4.5)


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(folder):
    training = trainer()
    steps = training.run(9)
    for _ in range(3):
        next(steps)
    before = (folder / "model.ckpt.dp").read_bytes()
    training.potential.weights["edge_embd.b"].detach().fill_(np.nan)
    with pytest.raises(FloatingPointError, match=r"loss is nan at step 4.* one;.*ckpt-2\.dp"):
        next(steps)
    assert (folder / "model.ckpt.dp").read_bytes() == before


def test_limits_and_steps_can_come_from_the_data(folder):
    water.write_system(folder / "six", 6, 3)
    section = {"training_data": {"systems": "six", "batch_size": 2}, "numb_epoch": 5}
    limits = {"e_sel": "auto", "a_sel": "auto", "fix_stat_std": 0.0}
    training = trainer(training=section, model=water.definition(limits))
    assert training.total == 15
    descriptor = training.potential.model().get_descriptor()
    most = np.bincount(training.potential.graph([water.frame(0)]).edges[:, 0].numpy()).max()
    assert most < descriptor.get_nsel() < 1.5 * most
    assert len(np.unique(descriptor.repflows.stddev)) == 4  # radial and angular, for each type


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"model__descriptor__repflow__smooth_edge_update": False}, "smooth_edge_update"),
        ({"model__descriptor__precision": "float16"}, "precision"),
        ({"model__descriptor__repflow__update_style": "Res"}, "unknown update style Res"),
        ({"model__fitting_net__activation_function": "swish"}, "swish"),
        ({"learning_rate__start_lr": -1}, "start_lr"),
        ({"restart": Path("absent")}, "absent does not exist"),
        ({"restart": CHECKPOINT, "init_model": CHECKPOINT}, "not both"),
    ],
)
def test_what_cannot_work_is_refused_before_training(folder, changes, complaint):
    with pytest.raises((ValueError, FileNotFoundError), match=complaint):
        trainer(**changes)


def test_a_term_without_labels_is_refused(folder):
    water.write_system(folder / "bare", 1, 3)
    Path("bare/set.000/force.npy").unlink()
    for data in ({"systems": "bare"}, {"systems": ["bare", "one"], "sys_probs": [1, 0]}):
        with pytest.raises(ValueError, match=r"term for force\.npy.*loss\.limit_pref_f to 0"):
            trainer(training__training_data=data)
    with pytest.raises(ValueError, match=r"term for atom_ener\.npy"):
        trainer(loss__limit_pref_ae=1)
    Path("one/set.000/virial.npy").rename("one/set.000/stress.npy")
    with pytest.raises(ValueError, match=r"term for virial\.npy"):
        trainer()


@pytest.mark.parametrize("name", ["stat.hdf5", "stat"])
def test_a_stat_file_serves_only_its_own_data(folder, caplog, name):
    def molecule(**changes):
        model = trainer(training__stat_file=name, **changes).potential.model()
        return model.get_out_bias().ravel() @ [1, 2]

    def shift(by):
        np.save("one/set.000/energy.npy", np.load("one/set.000/energy.npy") + 3 * by)

    first = molecule()
    assert molecule() == molecule(training__stat_file_mode="read") == first
    assert not caplog.messages
    shift(0.01)
    assert molecule() == pytest.approx(first + 0.01, abs=1e-6)
    assert f"{name} was made from other data" in caplog.messages[-1]
    assert molecule(training__stat_file_mode="read") == first
    shift(30)
    with pytest.raises(ValueError, match="misses the training data by 10 eV an atom"):
        molecule(training__stat_file_mode="read")


def test_a_stat_file_from_elsewhere_is_not_trusted(folder, caplog):
    (group := folder / "stat/O H").mkdir(parents=True)
    for name in ("bias_atom_energy", "std_atom_energy"):
        with (group / name).open("wb") as file:
            np.save(file, np.ones((2, 1)))
    bias = trainer(training__stat_file="stat").potential.model().get_out_bias().ravel()
    assert bias @ [3, 6] == pytest.approx(np.load("one/set.000/energy.npy").item())
    assert "stat does not record its data" in caplog.text


def test_types_without_names_may_be_fewer_than_the_models(folder):
    Path("one/type_map.raw").unlink()
    bias = trainer(model__type_map=["O", "H", "C"]).potential.model().get_out_bias().ravel()
    assert bias @ [3, 6, 0] == pytest.approx(np.load("one/set.000/energy.npy").item())
