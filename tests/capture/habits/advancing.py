"""State that the call advances."""

import collections
import functools
import io
import math
import types

import numpy as np

from tests.capture.habits.form import STEPS, habit, linear, points, trainer


@habit()
def a_counter_in_a_dict(xp, run):
    state = {"it": 0, "history": []}

    @run
    def step(x):
        state["it"] += 1
        return x * state["it"]

    for i in range(STEPS):
        yield step(points(xp)), state["it"]
        state["history"].append(i)


COUNT = 0


@habit()
def counters_of_every_kind(xp, run):
    globals()["COUNT"] = calls = 0

    class Model:
        seen = 0

    model, tally = Model(), collections.Counter(rows=0)

    @run
    def step(x):
        global COUNT
        nonlocal calls
        COUNT, calls = COUNT + 1, calls + 2
        type(model).seen += x.shape[0]
        tally["rows"] += 1
        return x * COUNT + calls

    for _ in range(STEPS):
        yield step(points(xp)), COUNT, calls, Model.seen, dict(tally)


@habit()
def a_weight_that_decays_inside(xp, run):
    class Noisy(xp.nn.Module):
        temperature = 1.0

        def forward(self, x):
            self.temperature = max(self.temperature * 0.7, 0.3)
            return x / self.temperature

    model = Noisy()
    model.temperature = 1.0
    step = run(model)
    for _ in range(STEPS):
        yield step(points(xp)), model.temperature


@habit(1)
def losses_appended_to_a_list(xp, run):
    _, _, update = trainer(xp, "SGD")
    tensors, numbers = [], []

    @run
    def step(x):
        tensors.append(loss := update(x))
        numbers.append(loss.item())

    for i in range(STEPS):
        step(points(xp, i))
    yield tensors, numbers


@habit()
def a_history_of_named_terms(xp, run):
    history, rows = collections.defaultdict(list), []

    def record(history, **terms):
        for name, term in terms.items():
            history[name].append(float(term))

    @run
    def step(x):
        nonlocal rows
        record(history, mean=x.mean(), total=x.sum())
        rows += [{"step": len(history["mean"]) > 0, "x": x[0] * 1}]

    history["mean"].append(0.0), history["total"].append(0.0)
    for i in range(STEPS):
        step(points(xp, i))
    yield dict(history), rows


@habit(3)
def a_step_number_from_the_length_of_a_log(xp, run):
    log = [xp.zeros(())]

    @run
    def step(x):
        log.append(x.sum() + log[-1] / len(log))

    for i in range(STEPS):
        step(points(xp, i))
    yield log


@habit()
def an_average_rebound_in_a_dict(xp, run):
    state = {"mean": None}

    @run
    def step(x):
        old = state["mean"]
        state["mean"] = x.mean() if old is None else 0.9 * old + 0.1 * x.mean()
        return x - state["mean"]

    for i in range(STEPS):
        yield step(points(xp, i)), state["mean"]


@habit(3)
def an_average_meter(xp, run):
    class Meter:
        def __init__(self):
            self.sum, self.count, self.best = 0.0, 0, math.inf

        def update(self, value, n):
            self.sum += value * n
            self.count += n
            self.average, self.best = self.sum / self.count, min(self.best, value)

    meter = Meter()
    step = run(lambda x: meter.update(x.mean().item(), x.shape[0]))
    for i in range(STEPS):
        step(points(xp, i))
        yield dict(vars(meter))


@habit(4)
def a_window_of_recent_losses(xp, run):
    window = collections.deque(maxlen=3)

    @run
    def step(x):
        window.append(x.mean())
        return xp.stack(list(window)).mean()

    for i in range(2 * STEPS):
        yield step(points(xp, i)), list(window)


@habit(4)
def the_last_losses_of_a_growing_list(xp, run):
    losses = []

    @run
    def step(x):
        losses.append(x.mean())
        return sum(losses[-3:])

    for i in range(2 * STEPS):
        yield step(points(xp, i))


@habit()
def an_average_of_the_weights(xp, run):
    model, _, update = trainer(xp, "SGD")
    shadow = {name: p.detach().clone() for name, p in model.named_parameters()}

    @run
    def step(x):
        update(x)
        for name, p in model.named_parameters():
            shadow[name] = 0.9 * shadow[name] + 0.1 * p.detach()

    for i in range(STEPS):
        step(points(xp, i))
        yield dict(shadow)


@habit()
def a_loss_weight_balanced_by_an_item(xp, run):
    weights = {"bc": 1.0}

    @run
    def step(x):
        weights["bc"] = 0.9 * weights["bc"] + 0.1 * (x**2).mean().item()
        return weights["bc"] * x

    for i in range(STEPS):
        yield step(points(xp, i)), weights["bc"]


@habit(1)
def a_buffer_that_is_rebound(xp, run):
    class Centred(xp.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", xp.zeros(2))

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.mean(0)
            return x - self.mean

    model = Centred()
    step = run(model)
    for i in range(STEPS):
        yield step(points(xp, i)), model.state_dict()["mean"]


@habit()
def a_hidden_state_that_is_carried_and_reset(xp, run):
    cell = linear(xp, 2, 2)
    cell.hidden = None

    @run
    def step(x):
        h = xp.tanh(cell(x if cell.hidden is None else x + cell.hidden))
        cell.hidden = h.detach()
        return h

    for i in range(STEPS):
        cell.hidden = None if i == 3 else cell.hidden
        yield step(points(xp, i))


@habit()
def tables_that_are_made_on_first_use(xp, run):
    class Basis:
        def __init__(self):
            self.cache = {}

        @functools.cached_property
        def centres(self):
            return xp.arange(2.0)

        @functools.lru_cache  # noqa: B019
        def widths(self, n):
            return xp.arange(n) + 1.0

        def __call__(self, x):
            if not hasattr(self, "first"):
                self.first = x.mean()
            offset = self.cache.setdefault("offset", x.sum())
            return (x - self.centres) / self.widths(2) + self.first + offset

    basis = Basis()
    step = run(lambda x: basis(x))
    for i in range(4):
        yield step(points(xp, i)), basis.centres, basis.first


@habit(1)
def a_result_object(xp, run):
    class Output:
        def __init__(self, loss, parts):
            self.loss, self.parts, self.again = loss, parts, parts

    step = run(lambda x: Output(x.sum(), collections.OrderedDict(first=x[0] * 2)))
    outputs = [step(points(xp, i)) for i in range(3)]
    yield [(x.loss, dict(x.parts), x.again is x.parts) for x in outputs]


@habit(4)
def gradients_accumulated_over_steps(xp, run):
    model, optimizer, _ = trainer(xp, "SGD")
    state = types.SimpleNamespace(micro=0)

    @run
    def step(x):
        (model(x) ** 2).mean().backward()
        state.micro += 1
        if state.micro % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for i in range(2 * STEPS):
        step(points(xp, i))
        yield model.weight


@habit(3)
def a_queue_of_pending_work(xp, run):
    pending = [points(xp, i) for i in range(3)]
    step = run(lambda: pending.pop().sum())
    while pending:
        yield step(), len(pending)


def counted(xp, run, function, steps=10):
    """Call `function(step, x)`, with the steps counted inside."""
    state = {"step": 0}

    @run
    def step(x):
        state["step"] += 1
        return function(state["step"], x)

    for i in range(steps):
        yield step(points(xp, i))


@habit()
def histories_appended_to_in_loops(xp, run):
    named, listed = {"sum": [], "mean": []}, [[], []]

    def log(step, x):
        for name, values in named.items():
            values.append(getattr(x, name)())
        for name in named:
            named[name].append(step)
        for values, term in zip(listed, (x.min(), x.max())):
            values.append(term)
        return {name: values[-1] for name, values in named.items()}

    yield from counted(xp, run, log)
    yield named, listed


@habit()
def a_history_passed_through_a_decorator(xp, run):
    history = []

    def decorated(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    log = decorated(lambda values, x, *, more: values.append(x.sum()) or more.append(1))
    yield from counted(xp, run, lambda step, x: log(history, x, more=history))
    yield history


@habit()
def rows_of_a_log_merged_from_dicts(xp, run):
    rows, extra = [], {"phase": "train"}
    yield from counted(
        xp,
        run,
        lambda step, x: rows.append({"step": step, **extra, "all": [y.sum() for y in (x, -x)]}),
    )
    yield rows


@habit()
def losses_kept_under_the_step(xp, run):
    table, slots = {}, [None] * 12

    def keep(step, x):
        table[step] = slots[step] = x.sum()

    yield from counted(xp, run, keep)
    yield table, slots


@habit(4)
def a_table_of_steps_that_is_read_back(xp, run):
    table = {0: 0.0}

    def keep(step, x):
        table[step] = x.sum()
        table.update({-step: step})
        return table[step] - table[step - 1]

    yield from counted(xp, run, keep, steps=4)
    yield table, table[-4]


@habit(3)
def a_schedule_that_is_a_list(xp, run):
    rates = [0.9**i for i in range(100)]
    yield from counted(xp, run, lambda step, x: rates[step] * x)


@habit(4)
def milestones_in_a_set_and_a_dict(xp, run):
    resets, boosts = {4, 8}, {6: 2.0}
    yield from counted(xp, run, lambda step, x: (step in resets) + boosts.get(step, 1.0) * x, 14)


@habit()
def integer_arithmetic_on_the_step(xp, run):
    yield from counted(xp, run, lambda step, x: xp.arange(3) * 2**step + step // 3)


@habit()
def metrics_gathered_by_numpy(xp, run):
    def metrics(step, x):
        error = (x * x).mean().item()
        return np.array([step, error]), float(np.sqrt(error))

    yield from counted(xp, run, metrics)


@habit()
def a_loss_that_is_printed(xp, run):
    out = io.StringIO()
    yield from counted(xp, run, lambda step, x: print(f"{step} {x.sum().item():.3f}", file=out))


@habit(4)
def a_counter_beside_a_table_cached_for_each_size(xp, run):
    positions = functools.cache(lambda count: xp.arange(count * 1.0))
    state = {"step": 0}

    @run
    def step(x):
        state["step"] += 1
        return state["step"] * x.sum(1) * positions(x.shape[0])

    for i in range(12):
        yield step(points(xp, i, 2 + i % 3))
