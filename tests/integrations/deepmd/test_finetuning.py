"""What a new model keeps of a pretrained one."""

import json
from pathlib import Path

import numpy as np
import pytest

from oarlock.integrations.deepmd import files, models, options
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.training import Start, Trainer
from tests.integrations.deepmd import families, water
from tests.integrations.deepmd.test_commands import frozen, interpreted, write  # noqa: F401

ZBL = {"use_srtab": "table.txt", "sw_rmin": 0.1, "sw_rmax": 0.2}  # nearer than any atoms are


def predicted(potential, name="force"):
    types = np.array([potential.type_map.index(x) for x in "OHH" * 3])
    return potential.predict(potential.graph([water.frame(0)._replace(types=types)]))[name].numpy()


def write_tasks(branches, descriptor, fitting):
    given = water.options(training__numb_steps=2)
    shared = {"map": ["O", "H"], "net": descriptor, "fit": fitting}
    links = {"type_map": "map", "descriptor": "net", "fitting_net": "fit"}
    models = {key: links | x for key, x in branches.items()}
    given["model"] = {"shared_dict": shared, "model_dict": models}
    given["loss_dict"] = dict.fromkeys(branches, given.pop("loss"))
    data = {"training_data": given["training"].pop("training_data")}
    given["training"]["data_dict"] = dict.fromkeys(branches, data)
    (path := Path("tasks.json")).write_text(json.dumps(given))
    return path


def test_the_files_exclusions_follow_their_elements(folder):
    path = write(model__descriptor=families.DPA1 | {"exclude_types": [[0, 0]]})
    definition = options.read(path)["model"]
    files.ModelFile(source := models.new(definition), definition).write(Path("a.dp"))
    path = write(model={"type_map": ["H", "O"], "descriptor": {}, "fitting_net": {}})
    begun = Trainer(path, Start(finetune=Path("a.dp"), use_pretrain_script=True))
    found = predicted(begun.steps["Default"].potential)
    np.testing.assert_allclose(found, predicted(Potential(source)), atol=1e-12)


def test_zbl_may_be_added_by_fine_tuning_alone(folder):
    source = frozen("dpa1", "a.dp")
    path = write(model=families.definition("dpa1") | ZBL)
    with pytest.raises(ValueError, match=r'model\.use_srtab is "table\.txt", not null'):
        Trainer(path, Start(init_model=Path("a.dp")))
    tuned = Trainer(path, Start(finetune=Path("a.dp"))).steps["Default"].potential
    np.testing.assert_allclose(predicted(tuned), predicted(Potential(source)), atol=1e-12)
    np.testing.assert_allclose(predicted(tuned, "energy"), np.load("one/set.000/energy.npy"))


def test_a_polarizabilitys_scale_is_the_inputs_or_follows_its_elements(folder):
    np.save("one/set.000/polarizability.npy", np.ones((1, 9)))
    given = families.standard(families.DPA1, type="polar", scale=[2.0, 3.0])
    loss = {"type": "tensor", "pref": 1.0, "pref_atomic": 0.0}
    definition = options.read(write(model=given | {"type_map": ["O", "H"]}, loss=loss))["model"]
    files.ModelFile(models.new(definition), definition).write(Path("a.dp"))
    path = write(model=families.definition("polar") | {"type_map": ["H", "O"]}, loss=loss)
    for use_script, scales in ((False, [1, 1]), (True, [3, 2])):
        begun = Trainer(path, Start(finetune=Path("a.dp"), use_pretrain_script=use_script))
        fitting = begun.steps["Default"].potential.model().get_fitting_net()
        assert fitting.scale.ravel().tolist() == scales


def test_the_table_is_the_inputs(folder):
    frozen("zbl", "a.dp")
    np.savetxt("table.txt", np.loadtxt("table.txt") * [1, 2, 2, 2])
    tuned = Trainer(write("zbl"), Start(finetune=Path("a.dp"))).steps["Default"].potential
    files.ModelFile(tuned.model(), {}).write(Path("b.dp"))
    saved = Potential(files.read(Path("b.dp")).model)
    np.testing.assert_allclose(predicted(saved), predicted(tuned), atol=1e-12)


@pytest.mark.parametrize(
    ("own", "descriptor", "fitting"),
    [
        (ZBL, families.STRIPPED, {}),
        ({"type": "dpa4"}, families.DPA4, families.GLU | {"case_film_embd": True}),
    ],
)
def test_a_task_keeps_its_case_when_another_joins(folder, own, descriptor, fitting):
    families.write_table()
    parts = descriptor, {"neuron": [4], "dim_case_embd": 3} | fitting
    first = Trainer(write_tasks(dict.fromkeys("bc", own), *parts))
    first.train(1)
    b, c = (x.potential.weights for x in first.steps.values())
    assert all(b[key] is c[key] for key in b)
    second = Trainer(write_tasks(dict.fromkeys("bca", own), *parts), Start(finetune=Path()))
    cases = [models.learned(x.potential.model()).fitting_net for x in second.steps.values()]
    assert [x.case_embd.tolist() for x in cases] == np.eye(3).tolist()
    before, after = (predicted(x.steps["c"].potential, "energy") for x in (first, second))
    np.testing.assert_allclose(after, before, 1e-14)
