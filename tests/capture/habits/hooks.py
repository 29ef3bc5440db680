"""Hooks."""

import io
import logging

from tests.capture.habits.form import STEPS, annealed, habit, linear, points, trainer


@habit(3)
def a_hook_that_keeps_activations(xp, run):
    model, seen = xp.nn.Sequential(linear(xp, 2, 2), linear(xp)), {}
    step = run(lambda x: model(x))
    yield step(points(xp))
    handle = model[0].register_forward_hook(lambda m, args, y: seen.update(hidden=y.detach()))
    for i in range(4):
        yield step(points(xp, i)), dict(seen)
        if i == 2:
            handle.remove()


@habit()
def a_gradient_hook_that_is_a_method(xp, run):
    class Clipper:
        limit = 0.5

        def clip(self, gradient):
            return gradient.clamp(-self.limit, self.limit)

    clipper = Clipper()
    model, _, step = trainer(xp, "SGD")
    model.weight.register_hook(clipper.clip)
    yield from annealed(xp, run, step, lambda v: setattr(Clipper, "limit", v / 8))


@habit()
def a_gradient_reversal_with_backward_outside(xp, run):
    cfg = {"alpha": 2.0}

    class Reverse(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -cfg["alpha"] * gradient

    forward = run(lambda x: Reverse.apply(x).sin().sum())
    for i in range(STEPS):
        x = points(xp, i).requires_grad_()
        forward(x).backward()
        yield x.grad
        cfg["alpha"] = 0.5**i


@habit()
def gradient_norms_logged_by_a_hook(xp, run):
    model, norms = linear(xp), []

    @run
    def forward(x):
        h = model(x)
        h.register_hook(lambda gradient: norms.append(gradient.abs().sum()))
        return (h**2).sum()

    for i in range(3):
        loss = forward(points(xp, i))
        yield len(norms)
        loss.backward()
    yield norms


@habit()
def callbacks_that_keep_their_own_state(xp, run):
    class Total:
        def __init__(self):
            self.value = 0

        def on_step(self, loss):
            self.value = self.value + loss

    callbacks = [Total(), Total()]

    @run
    def step(x):
        for i in range(len(callbacks)):
            callbacks[i].on_step(x.sum() * (i + 1))

    for i in range(STEPS):
        step(points(xp, i))
        yield [x.value for x in callbacks]


@habit()
def printing_and_logging(xp, run):
    out = io.StringIO()

    @run
    def step(x, w):
        print(f"w = {w:.2f}", x.shape, file=out)
        logging.getLogger("habits").warning("w = %s at %s", w, x.shape[0])
        return w * x

    for i in range(STEPS):
        yield step(points(xp, i, 3 + i), 0.5**i)
