import json
import re
from pathlib import Path

import pytest
import yaml

from oarlock.integrations.deepmd import options
from tests.integrations.deepmd import families, water

EXCLUDING = families.standard(families.DPA1) | {"pair_exclude_types": [[0, 0]]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model.type", "frozen"),
        ("model.descriptor.type", "se_a_mask"),
        ("model.descriptor.add_chg_spin_ebd", True),
        ("model.fitting_net.type", "population"),
        ("model.fitting_net.atom_ener", [1.0, None]),
        ("model.type_embedding", {"neuron": [4]}),
        ("model.preset_out_bias", {"energy": [1, 2]}),
        ("loss.type", "dens"),
        ("optimizer.type", "LKF"),
        ("training.tensorboard", True),
        ("training.change_bias_after_training", True),
    ],
)
def test_an_unsupported_option_is_refused_by_name(tmp_path, name, value):
    path = water.write_input(tmp_path, **{name.replace(".", "__"): value})
    with pytest.raises(ValueError, match=f"not supported: {name}"):
        options.read(path)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"loss": {"type": "ener_spin", "relative_f": 0.1}}, "loss.relative_f"),
        ({"model": families.definition("spin") | {"use_srtab": "a"}}, "model.use_srtab"),
        (
            {"model": families.definition("linear"), "model__models": [EXCLUDING, families.TABLE]},
            "model.models.pair_exclude_types",
        ),
    ],
)
def test_an_option_that_would_be_passed_over_is_refused(tmp_path, changes, name):
    with pytest.raises(ValueError, match=f"not supported: {name}"):
        options.read(water.write_input(tmp_path, **changes))


def test_an_optimizer_is_checked_in_its_older_spelling(tmp_path):
    with pytest.raises(ValueError, match=r"not supported: optimizer\.type"):
        options.read(water.write_input(tmp_path, optimizer={}, training__opt_type="LKF"))


def test_an_unsupported_option_may_be_given_its_default(tmp_path):
    found = options.read(water.write_input(tmp_path, training__tensorboard=False))
    assert found["training"]["tensorboard"] is False


def test_yaml_and_windows_files_read_alike(tmp_path):
    given = water.options(learning_rate__stop_lr=3e-5)
    as_typed = yaml.safe_dump(given).replace("3.0e-05", "3e-5")
    assert "3e-5" in as_typed
    (tmp_path / "a.yaml").write_text(as_typed)
    (tmp_path / "b.JSON").write_text(json.dumps(given), encoding="utf-8-sig")
    first, second = map(options.read, sorted(tmp_path.iterdir()))
    assert first == second
    assert first["learning_rate"]["stop_lr"] == 3e-5


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.json", "{", "line 1"),
        ("a.yaml", "a: [", "line 1"),
        ("a.yaml", "", "needs the sections"),
        ("a.txt", "{}", "must end in"),
        ("a.json", json.dumps(water.options(training__numb_stepz=1)), "numb_stepz"),
        ("a.json", json.dumps(water.options(training__disp_freq="often")), "disp_freq"),
        ("a.json", json.dumps(water.options(model__type_map=[])), "type_map"),
        ("a.json", json.dumps(water.options(model__type_map=["O", "O"])), "each once"),
        ("a.json", json.dumps(water.options(loss__limit_pref_f=float("nan"))), "pref_f is nan"),
        ("a.json", json.dumps(water.options(loss__limit_pref_f=-1)), "pref_f is negative"),
        ("a.json", json.dumps(water.options(model__pair_exclude_types=[[1, 2]])), "no position"),
        ("a.json", json.dumps(water.options(training__training_data__batch_size=0)), "at least"),
        ("a.json", json.dumps(water.options(training__training_data__batch_size="max:0")), "rule"),
        ("a.json", json.dumps(water.options(training__weight_decay=0.5)), "disagree"),
        ("a.json", '{"loss": {"start_pref_f": 1, "start_pref_f": 2}}', "pref_f is given twice"),
        ("a.yaml", "loss: {start_pref_f: 1}\nloss: {start_pref_e: 1}", "loss is given twice"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"(?s){name}.*{complaint}"):
        options.read(tmp_path / name)


def test_comments_may_repeat_and_yaml_may_merge(tmp_path):
    given = water.options()
    del given["loss"]
    loss = "loss: {<<: {start_pref_e: 1, start_pref_f: 2}, start_pref_f: 3, _a: x, _a: y}"
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(given) + loss)
    found = options.read(tmp_path / "a.yaml")["loss"]
    assert (found["start_pref_e"], found["start_pref_f"]) == (1, 3)


def test_the_page_lists_every_option_that_is_refused():
    page = (Path(__file__).parents[3] / "docs/deepmd.md").read_text()
    names = {name.rpartition(".")[2] for name in options.LACKING}
    assert names - set(re.findall(r"\w+", " ".join(re.findall("`[^`\n]+`", page)))) == set()
