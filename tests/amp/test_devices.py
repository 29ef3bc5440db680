"""Mixed precision on a GPU."""

import pytest

import oarlock as ol
from tests.explanations import steps_of
from tests.modes import both_modes

pytestmark = pytest.mark.only_on("webgpu", "cuda")


@both_modes
def test_autocast_holds_for_its_own_device(device, run):
    here, there, square = ol.eye(2), ol.eye(2, device=device), run(lambda x: x @ x)

    def dtypes():
        return square(here).dtype, square(there).dtype

    with ol.autocast(device):
        assert dtypes() == (ol.float32, ol.float16)
        assert ol.is_autocast_enabled(device) and not ol.is_autocast_enabled("cpu")
        with ol.autocast("cpu"):
            assert dtypes() == (ol.bfloat16, ol.float16)
            with ol.autocast(device, enabled=False):
                assert dtypes() == (ol.bfloat16, ol.float32)
    assert not ol.is_autocast_enabled()


@both_modes
@pytest.mark.parametrize("is_named", [True, False])
def test_the_scaler_skips_a_step_that_overflows(device, run, is_named):
    model = ol.nn.ParameterList([ol.nn.Parameter(ol.ones(2))])
    optimizer = ol.optim.SGD(model.parameters(), lr=0.25, momentum=0.5)
    scaler = ol.amp.GradScaler(device if is_named else "cpu", 8.0, growth_interval=2)
    model.to(device)

    @run
    def step(slope):
        optimizer.zero_grad()
        scaler.scale((model[0] * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    seen = []
    for slope in 1.0, ol.inf, 1.0, 1.0:
        step(slopes := ol.full((2,), slope, device=device))
        seen.append((model[0].tolist()[0], scaler.get_scale()))
    assert seen == [(0.75, 8), (0.75, 4), (0.375, 4), (-0.0625, 8)]
    if is_named and hasattr(step, "explain"):
        assert steps_of(step.explain(slopes)) == [f"segment on {device}"]


def test_what_is_switched_off_needs_no_gpu():
    with ol.autocast("cuda", enabled=False):
        assert ol.amp.GradScaler("cuda", enabled=False).get_scale() == 1
