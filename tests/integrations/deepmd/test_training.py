import shutil
from pathlib import Path

import numpy as np
import pytest
from deepmd.dpmodel.loss.ener import EnergyLoss

from oarlock.integrations.deepmd import files, options
from oarlock.integrations.deepmd.arrays import weights_of
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.training import Start, Trainer
from tests.integrations.deepmd import families, pytorch_route, water

CHECKPOINT = Path("model.ckpt")


def trainer(restart=None, init_model=None, **changes):
    return Trainer(water.write_input(Path(), **changes), Start(restart, init_model))


def potential(trainer):
    return trainer.steps["Default"].potential


def run(trainer, steps):
    trainer.train(steps, (rows := []).append)
    return rows


def test_training_across_a_restart_takes_pytorchs_steps(folder):
    ours, chosen = trainer(), options.read(folder / "input.json")
    theirs, torch = pytorch_route.converted(potential(ours).model()), pytorch_route.torch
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

    rows = [*run(ours, 3), *run(trainer(restart=CHECKPOINT), 2)]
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
    rows = list(filter(None, run(training, 40)))
    assert {np.isnan(row.training["rmse_v"]) for row in rows} == {False, True}
    stats = training.steps["Default"].program.stats()
    assert (stats.calls, stats.traces, stats.compiles) == (40, 1, 1)
    assert sorted(x.name for x in folder.glob("*-*.dp")) == ["model.ckpt-38.dp", "model.ckpt-40.dp"]

    begun = trainer(init_model=CHECKPOINT, training__training_data=data)
    assert begun.done == 0
    for name, x in potential(begun).weights.items():
        assert x.tolist() == potential(training).weights[name].tolist()
        assert not begun.update.state[name]["exp_avg"].any()
    with pytest.raises(ValueError, match=r"model\.descriptor\.repflow\.e_rcut is 4\.5, not 4\.0"):
        trainer(restart=CHECKPOINT, model__descriptor__repflow__e_rcut=4.5)


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(folder):
    training = trainer()
    training.train(2)
    before = (folder / "model.ckpt.dp").read_bytes()
    potential(training).weights["descriptor.repflows.edge_embd.b"].detach().fill_(np.nan)
    with pytest.raises(FloatingPointError, match=r"loss is nan at step 3.* one;.*ckpt-2\.dp"):
        training.train(7)
    assert (folder / "model.ckpt.dp").read_bytes() == before


def test_limits_and_steps_can_come_from_the_data(folder):
    water.write_system(folder / "six", 6, 3)
    section = {"training_data": {"systems": "six", "batch_size": 2}, "numb_epoch": 5}
    limits = {"e_sel": "auto", "a_sel": "auto", "fix_stat_std": 0.0}
    training = trainer(training=section, model=water.definition(limits))
    assert training.total == 15
    descriptor = potential(training).model().get_descriptor()
    most = np.bincount(potential(training).graph([water.frame(0)]).edges[:, 0].numpy()).max()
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
        model = potential(trainer(training__stat_file=name, **changes)).model()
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
    bias = potential(trainer(training__stat_file="stat")).model().get_out_bias().ravel()
    assert bias @ [3, 6] == pytest.approx(np.load("one/set.000/energy.npy").item())
    assert "stat does not record its data" in caplog.text


def test_types_without_names_may_be_fewer_than_the_models(folder):
    Path("one/type_map.raw").unlink()
    bias = potential(trainer(model__type_map=["O", "H", "C"])).model().get_out_bias().ravel()
    assert bias @ [3, 6, 0] == pytest.approx(np.load("one/set.000/energy.npy").item())


def test_a_checkpoint_of_f7f220c_restarts(folder):
    """That release wrote it after two steps of `water.options()`, and its curve has two more."""
    kept = Path(__file__).with_name("f7f220c")
    shutil.copy(kept / "model.ckpt-2.dp", folder)
    run(trainer(restart=Path("model.ckpt-2"), training__disp_freq=1), 2)
    np.testing.assert_allclose(np.loadtxt("lcurve.out"), np.loadtxt(kept / "lcurve.out")[2:], 1e-2)
    assert files.read(CHECKPOINT).progress.optimizer["descriptor.repflows.edge_embd.w"]["step"] == 4


def test_200_steps_of_se_e2_a_give_pytorchs_losses(folder):
    water.write_system(folder / "many", 7, 3, virial=True)
    changes = {"numb_steps": 200, "disp_freq": 1, "save_freq": 200, "gradient_max_norm": 0}
    changes = {f"training__{key}": x for key, x in changes.items()}
    changes |= {"model": families.definition("se_e2_a"), "optimizer": {"type": "Adam"}}
    ours = trainer(training__training_data={"systems": "many", "batch_size": 2}, **changes)
    theirs, torch = pytorch_route.converted(potential(ours).model()), pytorch_route.torch
    optimizer, step, pairs = torch.optim.Adam(theirs.parameters()), ours.steps["Default"], []

    def both(batch, rate):
        optimizer.param_groups[0]["lr"] = rate
        loss, errors = pytorch_route.loss(theirs, batch, ours.options, rate)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        pairs.append((step(batch, rate), errors))
        return errors

    both.potential, ours.steps["Default"] = step.potential, both
    ours.train()
    assert len(pairs) == 200 and pairs[-1][0]["rmse"] < pairs[0][0]["rmse"] / 2
    for found, expected in pairs:
        assert found == pytest.approx(expected, rel=1e-7)


def test_the_moving_average_has_checkpoints_and_survives_a_restart(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    changes = {"model": families.definition("se_e2_r"), "training__save_freq": 1}
    changes |= {"training__enable_ema": True, "training__ema_decay": 0.75}
    run(trainer(**changes), 1)
    run(trainer(restart=CHECKPOINT, **changes), 1)
    names = "model_ema.ckpt-1", "model.ckpt-2", "model_ema.ckpt"
    before, weights, after = (weights_of(files.read(Path(x)).model) for x in names)
    for name, x in after.items():
        np.testing.assert_allclose(x, 0.75 * before[name] + 0.25 * weights[name])
        assert (x != weights[name]).any()
    run(trainer(**changes), 1)
    assert len(list(folder.glob("earlier-1/model_ema.ckpt-*"))) == 2


def test_a_part_that_is_not_trainable_stays(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    model = families.standard(families.DPA1 | {"trainable": False}) | {"type_map": ["O", "H"]}
    training = trainer(model=model)
    before = {name: x.tolist() for name, x in potential(training).weights.items()}
    training.train(1)
    for name, x in potential(training).weights.items():
        assert (x.tolist() == before[name]) == name.startswith("descriptor"), name


@pytest.mark.parametrize("name", ["spin", "dipole", "dpa4, of a property"])
def test_other_models_begin_from_the_datas_statistics(folder, name):
    model, loss = (
        families.definition(name),
        {"type": "ener_spin", "limit_pref_fm": 0, "start_pref_fm": 0},
    )
    np.save("one/set.000/spin.npy", np.ones((1, 27)))
    np.save("one/set.000/dipole.npy", np.ones((1, 3)))
    np.save("one/set.000/gap.npy", [[2.5]])
    loss = {"dipole": {"type": "tensor", "pref": 1, "pref_atomic": 0}, "spin": loss}.get(
        name, {"type": "property"}
    )
    begun = potential(trainer(model=model, loss=loss)).model()
    assert all(x.size for x in weights_of(begun).values())
    bias = begun.get_out_bias()[0]
    expected = {"spin": np.load("one/set.000/energy.npy").item() / 9, "dipole": 1 / 9}.get(
        name, 2.5
    )
    assert (bias[0, 0] + 2 * bias[1, 0]) / 3 == pytest.approx(expected)
