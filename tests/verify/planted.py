"""A user's file of rules, in which the target is wrong in one way each."""

import ctypes
import itertools
import os
import time

import numpy as np

from oarlock.verify import Unsupported, rule
from oarlock.verify.constraints import between, indices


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


def lost_context(xp, x):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


def overflowed(xp, x):
    raise RuntimeError("ResourceExhaustedError: Fail to alloc memory of 18446744071562067968 size")


def one_slope_lost(xp, x):
    return xp.sin(xp.where(xp.arange(x.numel()).reshape(x.shape) == 137, x.detach(), x))


def halved_derivative(xp, x):
    return xp.sin((x + x.detach()) / 2)


def small_fault(xp, x):
    """Among PyTorch's errors, it is neither the largest nor at an even step from that."""
    extra = (xp.arange(x.numel()).reshape(x.shape) == 137) * 0.01 * (x - x.detach())
    return xp.sin(x) + extra


def kept(xp, x):
    return x * (xp.rand(x.shape) < 0.5) * 2


def with_gradient_of(value, other):
    return value.detach() + (other - other.detach())


def normed(xp, x, epsilon=1e-6):
    return x * xp.rsqrt((x * x).mean(-1, keepdim=True) + epsilon)


def floored(xp, x, eps=1e-8):
    return x / x.abs().sum(-1, keepdim=True).clamp(min=eps)


def spread(xp, x, index):
    return xp.zeros(1000).index_add(0, index, x)


def spread_once(xp, x, index):
    return xp.zeros(1000).index_copy(0, index, x)


def unused_place(xp, x, index):
    y = spread(xp, x, index % 64)[:64]
    return xp.where(xp.arange(64) == 7, y.detach(), y)


DAMAGE = []


def damage(xp, x):
    DAMAGE.append(x)
    return xp.sin(x)


def fragile(xp, x):
    return os.abort() if DAMAGE else xp.sin(x)


plant("lost_context", lost_context, lost_context)
plant("overflowed", overflowed)
plant("broken_half", reject, float_only)
plant("no_half", float_only, float_only)
plant("one_slope_lost", one_slope_lost, sine_without_derivative)
plant("right_but_one", small_fault, halved_derivative)
plant("surrogate", lambda xp, x: xp.sin(x), halved_derivative, surrogate=True)
plant("loose_threshold", lambda xp, x: x * (x >= 0.5), lambda xp, x: x * (x > 0.5), branches=[0.5])
plant("half_up", lambda xp, x: (x + 0.5).floor(), lambda xp, x: x.round(), branches=[0.5, 2.5])
for _name, _target in {
    "dropout": kept,
    "unscaled_backward": lambda xp, x: with_gradient_of(y := kept(xp, x), y / 2),
    "redrawn_backward": lambda xp, x: with_gradient_of(kept(xp, x), kept(xp, x)),
}.items():
    plant(_name, _target, kept, compare="distribution")
plant("no_epsilon", lambda xp, x, epsilon=1e-6: normed(xp, x, 0), normed)
plant("no_floor", lambda xp, x, eps=1e-8: floored(xp, x, 0), floored)
plant("spread_once", spread_once, spread, inputs={"index": indices(1000)})
plant(
    "unused_place",
    unused_place,
    lambda xp, x, index: spread(xp, x, index)[:64],
    inputs={"index": indices(64)},
)
plant("damage", damage)
plant("fragile", fragile)
plant("damaged_reference", damage, fragile)
