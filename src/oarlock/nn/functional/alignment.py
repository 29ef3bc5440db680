"""Connectionist temporal classification: a loss summed over every alignment of two sequences."""

from collections.abc import Sequence

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree
from oarlock.nn.functional.formulas import floating, total_loss
from oarlock.ops.conversion import as_tensor
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.selection import where
from oarlock.ops.reductions.softmax import logsumexp
from oarlock.ops.shape.creation import arange
from oarlock.ops.shape.joining import stack
from oarlock.ops.shape.padding import pad
from oarlock.ops.shape.positions import index_of
from oarlock.primitives.indexing import unwrapped
from oarlock.tensor import Tensor, wrap

# The logarithm of a probability of 0. With a true -inf, the derivatives would be NaN.
_NEVER = -1e30


def _checked(index: Tensor) -> Tensor:
    """An index that raises when used, in place of one that is negative."""
    return wrap(unwrapped(index_of(index)))


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Each target with a blank before, between and after its symbols, and blanks as padding."""
    state = arange(2 * targets.shape[-1] + 1)
    is_symbol = (state % 2 == 1) & (state // 2 < lengths[:, None])
    symbols = pad(targets, (1, 0), value=blank)
    if targets.ndim == 2:
        return symbols[arange(targets.shape[0])[:, None], where(is_symbol, state // 2 + 1, 0)]
    return symbols[where(is_symbol, (lengths.cumsum(0) - lengths)[:, None] + state // 2 + 1, 0)]


def _likelihoods(logs: Tensor, states: Tensor, times: Tensor, lengths: Tensor) -> Tensor:
    """The forward algorithm. A state follows itself, the one before, or an unlike symbol."""
    steps, batch, _ = logs.shape
    emitted = logs.gather(2, _checked(states).expand(steps, batch, -1)).clamp(min=_NEVER)
    skips = states != pad(states, (2, 0), value=-1)[:, :-2]
    reached = [where(arange(states.shape[1]) == 0, logs.new_zeros((batch, 1)), _NEVER)]
    for step in emitted.unbind(0):
        before = pad(reached[-1], (2, 0), value=_NEVER)
        ways = stack([reached[-1], before[:, 1:-1], where(skips, before[:, :-2], _NEVER)])
        reached.append((logsumexp(ways, 0) + step).clamp(min=_NEVER))
    final = pad(stack(reached)[_checked(times), arange(batch)], (1, 0), value=_NEVER)
    ends = _checked(2 * lengths[:, None] + arange(2))
    return logsumexp(final.gather(1, ends), 1)


@operator("nn.functional.ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that `log_probs` [T, N, C] or [T, C] spell out `targets`.

    The targets are padded rows [N, S], or joined end to end. "mean" first divides each loss by its
    target's length. A target that cannot be aligned costs infinity, or 0 with `zero_infinity`.
    """
    times, lengths = (
        wrap(index_of(as_tensor(given))).flatten() for given in (input_lengths, target_lengths)
    )
    symbols = wrap(index_of(targets))

    def formula(x: Value) -> Value:
        if len(x.shape) not in (2, 3) or symbols.ndim not in (1, 2):
            raise ValueError("log_probs must have 2 or 3 axes, and targets 1 or 2")
        logs = wrap(x) if len(x.shape) == 3 else wrap(x).unsqueeze(1)
        counts = *times.shape, *lengths.shape, *symbols.shape[:-1]
        if not all(agree(count, logs.shape[1]) for count in counts):
            raise ValueError("each example needs a target and two lengths")
        if not 0 <= blank < logs.shape[2]:
            raise ValueError(f"blank must be one of the classes, not {blank}")
        losses = -_likelihoods(logs, _states(symbols, lengths, blank), times, lengths)
        losses = where(losses > -_NEVER / 2, 0.0 if zero_infinity else float("inf"), losses)
        losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
        return total_loss(losses.reshape(x.shape[1:-1]).value, reduction)

    return floating(formula, log_probs)
