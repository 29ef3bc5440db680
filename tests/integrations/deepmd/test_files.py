import json

import h5py
import numpy as np
import pytest

from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.arrays import weights_of
from tests.integrations.deepmd import water


@pytest.fixture
def path(tmp_path):
    progress = files.Progress(7, {"edge_embd.b": {"exp_avg": np.arange(6.0)}})
    files.ModelFile(water.model(), {}, progress).write(tmp_path / "model.ckpt.dp")
    return tmp_path / "model.ckpt.dp"


def test_version_2_of_the_layout_stays_as_it_is(path):
    with h5py.File(path) as file:
        saved = json.loads(file.attrs["json"])["oarlock"]
        average = file[saved.pop("@variables")["edge_embd.b"]["exp_avg"]][()]
    assert (saved, average.tolist()) == ({"version": 2, "step": 7}, [0, 1, 2, 3, 4, 5])
    names = {
        "descriptor.repflows.layers.0.e_residual.1",
        "fitting_net.nets._networks.0.layers.1.idt",
    }
    assert names <= weights_of(files.read(path).model).keys()


def test_a_later_version_is_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["json"] = file.attrs["json"].replace('{"version":2,', '{"version":3,')
    with pytest.raises(ValueError, match=r"version 3.*upgrade Oarlock"):
        files.read(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    with pytest.raises(TypeError):
        files.ModelFile(water.model(), {"not JSON": object()}).write(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_cut_file_is_named(path):
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"model\.ckpt\.dp is not a readable"):
        files.read(path.with_suffix(""))


def test_freezing_replaces_only_a_model_that_it_is_given_by_name(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    first = files.freeze(path).read_bytes()
    assert files.freeze(path) == files.freeze(path, files.FROZEN)
    assert [x.read_bytes() for x in path.parent.glob("earlier-*/*")] == [first]
    with pytest.raises(ValueError, match="is a checkpoint, which would be lost"):
        files.freeze(path, path)
    files.FROZEN.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        files.freeze(path, files.FROZEN)
