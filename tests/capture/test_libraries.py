"""State that is reached through other people's libraries, and errors that a function catches."""

import io
import math
import types

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.origin import TraceError


def test_what_a_progress_bar_loops_over_is_followed():
    tqdm = pytest.importorskip("tqdm").tqdm
    cfg = types.SimpleNamespace(w=1.0)

    def weights():
        yield cfg.w

    step = ol.compile(lambda x: sum(w * x for w in tqdm(weights(), file=io.StringIO())))
    assert [step(ol.ones(())).item() for cfg.w in (1.0, 2.0, 3.0)] == [1, 2, 3]


def test_a_pandas_row_is_guarded():
    row = pytest.importorskip("pandas").Series({"w": 1.0})
    step = ol.compile(lambda x: row["w"] * x)
    assert [step(ol.ones(())).item() for row["w"] in (1.0, 1.0, 2.0)] == [1, 1, 2]


def test_a_scipy_tree_is_guarded():
    make = pytest.importorskip("scipy.spatial").cKDTree
    held = types.SimpleNamespace()
    step = ol.compile(lambda x: held.tree.query([0.0])[0] * x)
    assert [step(ol.ones(())).item() for held.tree in (make([[1.0]]), make([[3.0]]))] == [1, 3]


def test_a_refusal_inside_a_package_names_the_scripts_line_first():
    normal = pytest.importorskip("scipy.stats").norm
    with pytest.raises(TraceError, match=r"test_libraries\.py:\d+: in .*a random generator"):
        ol.compile(lambda x: x * normal.rvs())(ol.ones(2))


def test_a_handler_cannot_hide_that_a_tensor_has_no_values():
    @ol.compile
    def magnitude(x):
        try:
            return x if x > 0 else -x
        except RuntimeError:
            return x * 0

    with pytest.raises(TraceError, match="needs the values"):
        magnitude(ol.ones(()))


def test_a_handler_may_catch_what_a_plain_number_raises_too():
    @ol.compile
    def total(x):
        number = x.sum().item()
        try:
            return number.detach()
        except AttributeError:
            try:
                return len(number)
            except TypeError:
                return number

    assert total(ol.ones(2)) == 2.0


def test_arrays_that_come_to_overlap_are_noticed():
    whole, held = np.zeros(2), {"part": np.zeros(1)}

    @ol.compile
    def step(x):
        whole[0] = 5
        return x * held["part"].sum()

    assert step(ol.ones(())).item() == 0
    whole[:], held["part"] = 0, whole[:1]
    assert step(ol.ones(())).item() == 5


def test_the_length_of_a_large_dict_needs_none_of_its_items():
    samples = {i: [i] for i in range(200_000)}
    step = ol.compile(lambda x: x * len(samples))
    assert step(ol.ones(())).item() == 200_000
    del samples[0]
    assert step(ol.ones(())).item() == 199_999


class Counting(ol.optim.Optimizer):
    """As users write them: it counts in Python, and rebinds its state."""

    def __init__(self, params, is_lazy):
        super().__init__(params, {"rate": 0.2})
        self.steps = 0
        for x in () if is_lazy else params:
            self.state[x]["sum"] = ol.zeros_like(x)

    @ol.no_grad()
    def step(self):
        self.steps += 1
        self.param_groups[0]["rate"] *= 0.5
        for x in self.param_groups[0]["params"]:
            self.state[x]["sum"] = self.state[x].get("sum", 0) + x.grad
            x -= self.param_groups[0]["rate"] * self.state[x]["sum"] / self.steps


def scaled_steps(run, make, between=lambda optimizer: None):
    x, scaler = ol.ones(2, requires_grad=True), ol.amp.GradScaler()
    optimizer = make([x])

    @run
    def step(weight):
        optimizer.zero_grad()
        scaler.scale((x * x).sum() * weight).backward()
        scaler.step(optimizer)
        scaler.update()
        return scaler.get_scale()

    scales = []
    for weight in (1.0, math.inf, 1.0, math.inf, 1.0):
        between(optimizer)
        scales.append(step(ol.tensor(weight)))
    return [*x.tolist(), *scales, getattr(optimizer, "steps", 0)]


@pytest.mark.parametrize(
    "options",
    [(lambda x: Counting(x, False),), (ol.optim.Adam, lambda optimizer: optimizer.state.clear())],
)
def test_a_step_that_overflows_leaves_the_optimizer_as_it_was(options):
    expected = scaled_steps(lambda f: f, *options)
    assert scaled_steps(ol.compile, *options) == pytest.approx(expected)


def test_state_that_a_skipped_step_would_have_made_is_refused():
    with pytest.raises(TraceError, match=r"test_libraries\.py:\d+: GradScaler: .* 'sum'"):
        scaled_steps(ol.compile, lambda x: Counting(x, True))
