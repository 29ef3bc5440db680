"""A user's file of rules, in which the target is wrong in one way each."""

import ctypes
import itertools
import os
import time

import numpy as np

from oarlock.verify import Unsupported, rule
from oarlock.verify.constraints import between


def plant(name, target, reference=lambda xp, x: xp.sin(x), **options):
    rule(f"planted.{name}", reference=reference, **options)(target)


def total(xp, x):
    return x.sum()


def reject(xp, x):
    raise ValueError("no such call")


def mistyped(xp, x):
    raise TypeError("float32 is not allowed")


def float_only(xp, x):
    if x.element_size() == 2:
        raise RuntimeError("not implemented for 'Half'")
    return xp.sin(x)


def saturated(xp, x):
    return xp.softmax(4 * x, -1)


HOARD = []
CALLS = itertools.count()


def hoard(xp, x):
    HOARD.append(np.empty(600 << 20, np.uint8))
    return xp.sin(x)


def unsupported(xp, x):
    raise Unsupported("not this form")


def flat_curvature(xp, x):
    at = x.detach()
    return xp.sin(at) + xp.cos(at) * (x - at)


def dropped(xp, x):
    return xp.sin(x.detach())


def write(xp, x):
    x[0] = 1


def sine_without_derivative(torch, x):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.sin()

    return Sine.apply(x)


def one_wrong_element(xp, x):
    scale = xp.ones_like(x)
    scale[3] = 1.001
    return xp.exp(x) * scale


def draw(xp, x):
    return xp.randn_like(x)


def channel_dropout(xp, x):
    return x * (xp.rand(x.shape[0], 1) < 0.5)


def finite(xp, x):
    return xp.sin(x) if xp.isfinite(x).all() else reject(xp, x)


plant("finite", finite, finite)
plant("selection", lambda xp, x: xp.sin(x[x > 0]), lambda xp, x: xp.sin(x)[x > 0])
plant("right", lambda xp, x: xp.sin(x))
plant("scaled", lambda xp, x: xp.sin(x) * 1.001)
plant("scaled_sum", lambda xp, x: x.sum() * 1.001, total)
plant("widened", lambda xp, x: xp.sin(x.float()), lambda xp, x: xp.sin(x.float()))
plant("widened_scaled", lambda xp, x: xp.sin(x.float()) * 1.0005, lambda xp, x: xp.sin(x.float()))
plant("widened_late", lambda xp, x: xp.sin(x).float(), lambda xp, x: xp.sin(x.float()))
plant("widened_no_kernel", lambda xp, x: xp.sin(x.float()) * 1.0005, float_only)
plant("coarse", lambda xp, x: xp.sin(x) * 1.05)
plant("one_element", one_wrong_element, lambda xp, x: xp.exp(x))
plant("reordered_sum", lambda xp, x: x.flip(0).cumsum(0)[-1], total)
plant("dtype", lambda xp, x: xp.sin(x).double())
plant("shape", lambda xp, x: xp.sin(x)[None])
plant("structure", lambda xp, x: [xp.sin(x)])
plant("none", lambda xp, x: None)
plant("dropped_gradient", dropped)
plant("scaled_gradient", lambda xp, x: xp.sin(x + 0.001 * (x - x.detach())))
plant("second_gradient", flat_curvature)
plant("stray_write", lambda xp, x: x.sin_(), grad=False)
plant("lost_write", lambda xp, x: None, write, writes=True)
plant("right_write", write, write, writes=True)
plant("nothing", lambda xp, x: None, lambda xp, x: None)
plant("outside", lambda xp, x: x.log(), lambda xp, x: x.log(), inputs={"x": between(-2, -1)})
plant("torch_wrong", lambda xp, x: xp.sin(x), dropped)
plant("torch_underived", lambda xp, x: xp.sin(x), sine_without_derivative)
plant("both_underived", dropped, sine_without_derivative)
plant("listed", lambda xp, x: xp.cos(x), known=lambda a: "PyTorch has it wrong")
plant("raises", reject)
plant("mistyped", mistyped)
plant("saturated", saturated, saturated)
plant("lenient", lambda xp, x: x, reject)
plant("invalid", reject, reject)
plant("misspelt", lambda xp, x: xp.sine(x), lambda xp, x: xp.sine(x))
plant("unsupported", unsupported)
plant("normal", draw, draw, compare="distribution")
plant("wide_normal", lambda xp, x: draw(xp, x) * 1.3, draw, compare="distribution")
plant("constant", lambda xp, x: x * 0, draw, compare="distribution")
plant("channels", channel_dropout, channel_dropout, compare="distribution")
plant("at_zero", lambda xp, x: xp.sin(x) * x / x)
plant("at_nan", lambda xp, x: xp.where(xp.isnan(x), 0, xp.sin(x)))
plant("at_infinity", lambda xp, x: xp.sin(xp.where(xp.isinf(x), 0, x)))
plant("at_ties", lambda xp, x: (x == x.amax()).sum(), lambda xp, x: xp.tensor(1))
plant("at_extremes", lambda xp, x: x.float().long(), lambda xp, x: x.clone())
plant("at_strides", lambda xp, x: xp.sin(x) * float(x.is_contiguous()))
plant("segfault", lambda xp, x: ctypes.string_at(0) if x.shape[0] > 2 else xp.sin(x))
plant("exit", lambda xp, x: os._exit(0))
plant("hang", lambda xp, x: time.sleep(600))
plant("blow_up", lambda xp, x: np.empty(1 << 32))
plant("corrupt", lambda xp, x: os.write(2, b"malloc(): corrupted top size") and time.sleep(600))
plant("hoard", hoard)
plant("late_death", lambda xp, x: x, lambda xp, x: os.write(2, b"free(): invalid") and os.abort())
plant("torch_segfault", lambda xp, x: x, lambda xp, x: ctypes.string_at(0))


def unsteady(xp, x):
    return xp.sin(x) * (1 + 2e-7 * (next(CALLS) % 2))


def cancelling(xp, x):
    """The identity, but float32's rounding leaves little of the first row."""
    return xp.cat([(x[:1] + 3e7) - 3e7, x[1:]])


def last_is_off(xp, x):
    y = x.clone()
    y[-1] += 1
    return y


plant("unsteady", unsteady)
plant("cancelled", lambda xp, x: xp.cat([x[:1] * 1.05, x[1:]]), cancelling, grad=False)
plant("reassociated", lambda xp, x: x + 0, lambda xp, x: (x + 1000) - 1000, grad=False)
plant("never_equal", lambda xp, x, y: x < x, lambda xp, x, y: x == y)
plant("loose_bound", lambda xp, x, y: x <= y, lambda xp, x, y: x < y)
plant("always_any", lambda xp, x: (x == x).any(), lambda xp, x: (x != 0).any())
plant("never_nan", lambda xp, x: x < x, lambda xp, x: x.isnan())
plant("mask_ignored", lambda xp, x: xp.ones_like(x).float(), lambda xp, x: x.float())
plant("no_ceiling", lambda xp, x: x.relu(), lambda xp, x: x.clamp(0, 6), branches=(0, 6))
plant("last_is_off", last_is_off, lambda xp, x: x.clone())
