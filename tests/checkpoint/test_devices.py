"""A file does not know where its tensors were."""

import pytest
import safetensors.numpy

import oarlock as ol

pytestmark = pytest.mark.only_on("webgpu", "cuda")


def test_tensors_load_on_the_cpu_or_where_they_are_asked_for(device, tmp_path):
    x = ol.arange(6.0, device=device).reshape(2, 3).T.requires_grad_()
    generator = ol.Generator(device).manual_seed(3)
    ol.save({"x": x, 0: ([generator.get_state()], None)}, path := tmp_path / "state")
    assert safetensors.numpy.load_file(path)["x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert ol.load(path)["x"].device == "cpu"

    loaded = ol.load(path, map_location=device)
    y, ([state], _) = loaded.values()
    assert (y.tolist(), y.is_leaf, y.requires_grad) == (x.tolist(), True, True)
    assert y.device == state.device == generator.device == device
    assert ol.Generator().set_state(state).initial_seed() == 3


@pytest.mark.only_on("webgpu")
def test_a_dtype_that_the_device_lacks_is_not_called_damage(device, tmp_path):
    ol.save(ol.ones(1, dtype=ol.float64), tmp_path / "x")
    with pytest.raises(TypeError, match="leave out map_location"):
        ol.load(tmp_path / "x", device)
