"""`dp --oarlock`, as it is typed."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
from deepmd.infer import DeepEval, DeepPot
from deepmd.main import main

from oarlock.integrations.deepmd import files, load
from oarlock.integrations.deepmd.arrays import weights_of
from oarlock.integrations.deepmd.training import Start, Trainer
from tests.integrations.deepmd import families, pytorch_route, water


@pytest.fixture(autouse=True)
def interpreted(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")  # traced, but spared the native compile
    log = logging.getLogger("deepmd")
    for name in ("handlers", "propagate", "level"):  # which `dp` sets for good
        monkeypatch.setattr(log, name, [] if name == "handlers" else getattr(log, name))


def dp(line):
    main(["--oarlock", *line.split()])


def write(name="se_e2_a", **changes):
    changes = {"model": families.definition(name), "training__numb_steps": 2} | changes
    return water.write_input(Path(), **changes)


def frozen(name, path):
    files.ModelFile(model := families.model(name), families.definition(name)).write(Path(path))
    return model


def energy_error(path, **options):
    potential = load(path, **options)
    frame = water.frame(0)
    types = np.array([potential.type_map.index(x) for x in "OHH" * 3])
    found = potential.predict(potential.graph([frame._replace(types=types)]))["energy"].item()
    return found - np.load("one/set.000/energy.npy").item()


def test_train_freeze_test_and_show(capsys):
    write(model=families.standard(families.SE_A | {"sel": "auto"}) | {"type_map": ["O", "H"]})
    dp("train input.json")
    limits = json.loads(Path("out.json").read_text())["model"]["descriptor"]["sel"]
    assert files.read(Path()).model.get_sel() == limits
    assert np.loadtxt("lcurve.out")[:, 0].tolist() == [1, 2]
    dp("freeze")
    dp("test -m frozen_model.dp -s one -d detail")
    expected = pytorch_route.converted(files.read(files.FROZEN).model)
    forces = expected(**pytorch_route.inputs([water.frame(0)]))["force"][0].detach()
    np.testing.assert_allclose(np.loadtxt("detail.f.out")[:, 3:], forces, atol=1e-12)
    dp("show frozen_model.dp type-map size observed-type")
    count = sum(x.numel() for x in expected.parameters())
    assert f"Parameters in total: {count:,}" in capsys.readouterr().err

    earlier = {x: Path(x).read_bytes() for x in ("lcurve.out", "model.ckpt-2.dp", "out.json")}
    write(training__seed=4)
    dp("train input.json")
    dp("freeze")
    assert {x: Path("earlier-1", x).read_bytes() for x in earlier} == earlier
    assert Path("earlier-2/frozen_model.dp").exists()
    write(training__numb_steps=3)
    dp("train input.json --restart model.ckpt")
    assert np.loadtxt("lcurve.out")[:, 0].tolist() == [1, 2, 3]


def test_model_devi_gives_the_forces_spread():
    models = [frozen("se_e2_a", "a.dp"), frozen("dpa3", "b.dp")]
    dp("model-devi -m a.dp b.dp -s one -o devi.out")
    given = pytorch_route.inputs([water.frame(0)])
    forces = [pytorch_route.converted(x)(**given)["force"][0].detach() for x in models]
    spread = np.linalg.norm(np.std(forces, axis=0), axis=1)
    np.testing.assert_allclose(
        np.loadtxt("devi.out")[4:7], [spread.max(), spread.min(), spread.mean()], 1e-5
    )


@pytest.mark.parametrize("name", ["parameters", "spin", "dipole", "polar", "dos", "property"])
def test_deepeval_gives_pytorchs_outputs(name):
    model = frozen(name, "a.dp")
    frames = list(families.frames(model, 0, 1))
    given = pytorch_route.inputs(frames)
    expected = pytorch_route.converted(model)(**given, do_atomic_virial=True)
    arrays = {key: x.detach().numpy() for key, x in given.items()}
    coord, box, types = arrays.pop("coord"), arrays.pop("box"), arrays.pop("atype")[0]
    evaluator = DeepEval("a.dp")
    found = (evaluator.eval_full if name == "dipole" else evaluator.eval)(
        coord, box, types, atomic=True, **arrays
    )
    keys = {
        "parameters": "energy force virial atom_energy atom_virial",
        "spin": "energy force virial atom_energy _ force_mag mask_mag",
        "dipole": "global_dipole force virial dipole atom_virial",
        "polar": "polar",
        "dos": "dos atom_dos",
        "property": "gap atom_gap",
    }[name].split()
    for key, x in zip(keys, [found] if name == "polar" else found, strict=True):
        if key != "_":
            wanted = expected[key].detach().numpy()
            if name == "dipole" and key in ("force", "atom_virial"):
                wanted = wanted.swapaxes(1, 2)  # `eval_full` documents the components first
            np.testing.assert_allclose(x.ravel(), wanted.ravel(), atol=1e-10, err_msg=key)


def test_deeppot_leaves_out_padding_atoms():
    frozen("dpa1", "a.dp")
    frame, potential = water.frame(0), DeepPot("a.dp")
    padded = potential.eval(
        frame.positions[None], None, [[0, 1, 1, -1, -1, -1, 0, 1, 1]], mixed_type=True
    )
    bare = potential.eval(frame.positions[None, [0, 1, 2, 6, 7, 8]], None, [0, 1, 1] * 2)
    assert padded[0] == bare[0]
    assert (np.delete(padded[1], [3, 4, 5], 1) == bare[1]).all() and not padded[1][:, 3:6].any()


def test_change_bias_fits_the_data_and_keeps_its_input():
    frozen("se_e2_a", "a.dp")
    dp("change-bias a.dp -s one")
    assert abs(energy_error("a.dp")) > 1000 and abs(energy_error("a_updated.dp")) < 1e-8
    dp("change-bias a.dp -b -1.5 2.5")
    assert files.read(Path("a_updated.dp")).model.get_out_bias().ravel().tolist() == [-1.5, 2.5]
    assert abs(energy_error("earlier-1/a_updated.dp")) < 1e-8


def test_fine_tuning_follows_elements_into_another_type_map():
    source = frozen("dpa1", "a.dp")
    path = write(model={"type_map": ["H", "C", "O"], "descriptor": {}, "fitting_net": {}})
    begun = Trainer(path, Start(finetune=Path("a.dp"), use_pretrain_script=True))
    files.ModelFile(begun.steps["Default"].potential.model(), {}).write(Path("b.dp"))
    assert abs(energy_error("b.dp")) < 1e-8
    frame = water.frame(1)
    expected = pytorch_route.converted(source)(**pytorch_route.inputs([frame]))["force"].detach()
    _, forces, _ = DeepPot("b.dp").eval(frame.positions[None], frame.cell[None], [2, 0, 0] * 3)
    np.testing.assert_allclose(forces, expected, atol=1e-10)
    write("dpa1, stripped")
    with pytest.raises(SystemExit):
        dp("train input.json --finetune a.dp")


def test_tasks_share_what_the_input_links_and_one_branch_is_fine_tuned(capsys):
    water.write_system(Path("two"), 2, 2)
    given, keys = water.options(training__numb_steps=6), ("wet", "dry")
    shared = {"map": ["O", "H"], "net": families.DPA1, "fit": {"neuron": [4], "dim_case_embd": 2}}
    branch = {"type_map": "map", "descriptor": "net", "fitting_net": "fit"}
    given["model"] = {"shared_dict": shared, "model_dict": dict.fromkeys(keys, branch)}
    given["loss_dict"] = dict.fromkeys(keys, given.pop("loss"))
    data = given["training"].pop("training_data")
    sections = [{"training_data": data | {"systems": x}} for x in ("one", "two")]
    given["training"]["data_dict"] = dict(zip(keys, sections))
    Path("tasks.json").write_text(json.dumps(given))
    Trainer(Path("tasks.json")).train(3)
    dp("train tasks.json --restart model.ckpt")
    assert "rmse_f_trn_dry" in Path("lcurve.out").read_text()
    saved = files.read(Path())
    wet, dry = (saved.model[key] for key in keys)
    np.testing.assert_equal(weights_of(wet), weights_of(dry))
    assert {x["step"].item() for x in saved.progress.optimizer.values()} == {6}
    assert (wet.get_out_bias() != dry.get_out_bias()).all()
    assert [x.get_fitting_net().case_embd.tolist() for x in (dry, wet)] == [[1, 0], [0, 1]]
    dp("show model.ckpt.dp model-branch")
    with pytest.raises(SystemExit):
        dp("freeze")
    assert "choose a head from wet, dry" in capsys.readouterr().err
    dp("freeze --head wet")
    assert energy_error("frozen_model.dp") == energy_error("model.ckpt", head="wet")

    path = write(
        model={"type_map": ["O", "H"], "descriptor": shared["net"], "fitting_net": shared["fit"]}
    )
    for name in ("wet", "RANDOM"):
        begun = Trainer(path, Start(finetune=Path("model.ckpt"), model_branch=name))
        for key, x in weights_of(begun.steps["Default"].potential.model()).items():
            assert (x == weights_of(wet)[key]).all() == (name == "wet" or "descriptor" in key)
    dp("train input.json --finetune model.ckpt.dp --model-branch wet")
    assert files.read(Path("earlier-1")).model.keys() == set(keys)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("compress -i a.dp", "not supported: dp --oarlock compress"),
        ("train input.json --model-branch a", "--model-branch needs --finetune"),
        ("change-bias a.dp -b 1", "biases of O, H"),
        ("freeze -c a.dp --head a", "has no branch a"),
    ],
)
def test_a_fault_is_one_line(capsys, line, complaint):
    frozen("se_e2_r", "a.dp")
    with pytest.raises(SystemExit):
        dp(line)
    (message,) = capsys.readouterr().err.splitlines()
    assert complaint in message
