"""`GradScaler` against PyTorch's, with any part of an iteration compiled."""

import copy
import inspect
import math

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes, eagerly

OPTIONS = {"init_scale": 1000.0, "growth_factor": 1.7, "backoff_factor": 0.3, "growth_interval": 2}
SPIKES = [1, 1, 1, math.inf, 1, math.nan, 1e38, 1, 1, 1]  # each multiplies one step's loss
OPTIMIZERS = [
    kind
    for kind in map(vars(ol.optim).get, ol.optim.__all__)
    if inspect.isclass(kind) and kind.__name__ not in ("Optimizer", "LBFGS")
]


class Training:
    """Two parameters, of which only the first one's gradient overflows."""

    def __init__(self, library, make_optimizer=None, **options):
        self.params = [library.tensor(x, requires_grad=True) for x in ([1.0, -2.0], [0.5])]
        make_optimizer = make_optimizer or (lambda x: library.optim.AdamW(x, lr=0.1, eps=1.0))
        self.optimizer = make_optimizer(self.params)
        self.scaler = library.amp.GradScaler("cpu", **OPTIONS | options)

    def backward(self, spike):
        self.optimizer.zero_grad()
        self.scaler.scale(spike * (self.params[0] ** 2).sum() + self.params[1].sum()).backward()

    def clip(self, spike):
        self.scaler.unscale_(self.optimizer)
        self.params[0].grad.clamp_(-3, 3)  # hides an infinity, which must still skip the step

    def step(self, spike):
        self.scaler.step(self.optimizer)

    def update(self, spike):
        self.scaler.update()

    def joined(self, names):
        return lambda spike: [getattr(self, name)(spike) for name in names.split()]

    def bits(self):
        state = [x for state in self.optimizer.state.values() for x in state.values()]
        return [x.detach().numpy().tobytes() for x in self.params + state]


@pytest.mark.parametrize(
    "parts",
    [
        "backward step update",
        "backward clip step update",
        "*backward step update",
        "*backward clip step update",
        "*backward step, update",
        "*backward clip, step update",
        "backward clip, *step, *update",
    ],
)
def test_the_numbers_are_pytorchs_whichever_parts_are_compiled(parts):
    ours, theirs = Training(ol), Training(torch)
    calls = [
        (ol.compile if "*" in part else eagerly)(ours.joined(part.strip(" *")))
        for part in parts.split(",")
    ]
    for i, spike in enumerate(SPIKES):
        if i == 7:
            for training in (ours, theirs):
                training.scaler.set_growth_factor(3.0)
        for call in calls:
            call(ol.tensor(float(spike)))
        theirs.joined(parts.replace("*", "").replace(",", ""))(spike)
        assert ours.scaler.state_dict() == theirs.scaler.state_dict()
        for x, y in zip(ours.params, theirs.params):
            np.testing.assert_allclose(x.tolist(), y.tolist(), rtol=1e-5, atol=1e-6)
    assert all(call.stats().traces == 1 for call in calls if hasattr(call, "stats"))


@both_modes
@pytest.mark.parametrize("kind", OPTIMIZERS, ids=lambda kind: kind.__name__)
def test_a_skipped_step_leaves_no_trace_in_any_optimizer(run, kind):
    extra = {"momentum": 0.9} if "momentum" in inspect.signature(kind).parameters else {}
    exact = {"init_scale": 1024.0, "growth_factor": 2.0, "backoff_factor": 0.5}
    spiked, smooth = (
        Training(ol, lambda x: kind(x, lr=0.1, weight_decay=0.1, **extra), **exact) for _ in "ab"
    )
    iterations = [run(x.joined("backward step update")) for x in (spiked, smooth)]
    for spike in (math.inf, 1.0, math.nan, 1.0):
        before = spiked.bits()
        iterations[0](ol.tensor(spike))
        if spike == 1:
            iterations[1](ol.tensor(spike))
        assert spiked.bits() == smooth.bits()
        assert (spiked.bits() == before) == (spike != 1)


@both_modes
def test_optimizers_skip_separately_and_share_the_scale(run):
    training = Training(ol)
    optimizers = [ol.optim.AdamW([x], lr=0.25, weight_decay=0) for x in training.params]

    @run
    def iteration(spike):
        training.backward(spike)
        for optimizer in optimizers:
            training.scaler.step(optimizer)
        training.scaler.update()

    iteration(ol.tensor(math.inf))
    assert [x.tolist() for x in training.params] == [[1, -2], [pytest.approx(0.25)]]
    assert training.scaler.get_scale() == 300


@both_modes
def test_scaling_saves_a_gradient_that_float16_would_lose(run):
    @run
    def gradient(w, optimizer, scaler):
        with ol.autocast("cpu", ol.float16):
            loss = (ol.ones(1, 1) @ w).float().sum() * 2**-30
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        return w.grad

    for enabled, expected in [(True, 2**-30), (False, 0)]:
        w = ol.ones((1, 1), requires_grad=True)
        scaler = ol.amp.GradScaler(enabled=enabled)
        assert gradient(w, ol.optim.AdamW([w]), scaler).item() == expected


def test_the_scale_never_grows_to_infinity_and_can_be_set():
    training = Training(ol, init_scale=2.0**127, growth_factor=2.0, growth_interval=1)
    training.joined("backward step update")(0.0)
    scaler, one = training.scaler, ol.tensor(1.0)
    assert scaler.get_scale() == 2.0**127
    scaler.update(4.0)
    assert scaler.scale((one, [one])) == (4, [4])
    scaler.update(ol.tensor([8.0]))
    assert list(scaler.scale(iter([one]))) == [8]


def test_state_passes_from_pytorch_and_survives_a_copy():
    theirs, scaler = Training(torch), ol.amp.GradScaler()
    for _ in range(3):
        theirs.joined("backward step update")(1.0)
    saved = theirs.scaler.state_dict()
    scaler.load_state_dict(saved)
    for bad, cause in [({}, "lacks"), (saved | {"scale": 2.0, "growth_interval": 0}, "interval")]:
        with pytest.raises(ValueError, match=cause):
            scaler.load_state_dict(bad)
    assert copy.deepcopy(scaler).state_dict() == saved


def test_a_disabled_scaler_only_steps():
    training = Training(ol, enabled=False)
    training.joined("backward step update")(math.nan)
    assert training.params[0].isnan().all() and training.params[1].grad.item() == 1
    assert (training.scaler.get_scale(), training.scaler.state_dict()) == (1, {})


@both_modes
@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ("backward clip clip", r"between unscale_\(\) and unscale_"),
        ("backward step clip", r"between step\(\) and unscale_"),
        ("backward step step", "between two steps"),
        ("backward update", "before each update"),
        ("backward step update update", "before each update"),
        ("step", "no parameter has a gradient"),
    ],
)
def test_calls_out_of_order(run, calls, cause):
    with pytest.raises(RuntimeError, match=cause):
        run(Training(ol).joined(calls))(1.0)


def test_bad_arguments():
    for name, value in [("init_scale", 0), ("growth_factor", 1), ("backoff_factor", math.nan)]:
        with pytest.raises(ValueError, match=f"{name} must lie between"):
            ol.amp.GradScaler(**{name: value})
    x, scaler = ol.ones((), dtype=ol.float16, requires_grad=True), ol.amp.GradScaler()
    x.backward()
    with pytest.raises(ValueError, match="keep the parameters in float32"):
        scaler.step(ol.optim.AdamW([x]))
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(ol.optim.AdamW([x]), lambda: x)
    with pytest.raises(TypeError, match="expected an optimizer"):
        scaler.step(x)
    with pytest.raises(TypeError, match="only scale tensors"):
        scaler.scale(1.0)
    with pytest.raises(RuntimeError, match="outside the compiled function"):
        ol.compile(lambda: ol.amp.GradScaler())()
