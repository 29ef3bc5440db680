"""One step of each recurrent layer, and a pass of one over a sequence.

A step takes the input's projection. It gives the new state and what its products made, which a
backward pass then need not make again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.control.operators import scan
from oarlock.nn.functional.activations import relu
from oarlock.nn.functional.projections import linear
from oarlock.ops.elementwise.transcendental import sigmoid, tanh
from oarlock.tensor import Tensor

_WIDE_BATCH = 16  # a step then projects its own input at full speed, and in the cache

State = Sequence[Tensor]


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None = None


def _lstm(projected: Tensor, state: State, weights: Weights) -> tuple[State, Any]:
    gates = projected + linear(state[0], weights.weight_hh)
    admit, keep, new, show = gates.chunk(4, -1)
    cell = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(new)
    hidden = sigmoid(show) * tanh(cell)
    return (hidden if weights.weight_hr is None else linear(hidden, weights.weight_hr), cell), gates


def _gru(projected: Tensor, state: State, weights: Weights) -> tuple[State, Any]:
    own = linear(state[0], weights.weight_hh, weights.bias_hh)
    (x_reset, x_keep, x_new), (reset, keep, new) = projected.chunk(3, -1), own.chunk(3, -1)
    new = tanh(x_new + sigmoid(x_reset + reset) * new)
    return (new + sigmoid(x_keep + keep) * (state[0] - new),), (projected, own)


def _elman(activation: Callable[[Tensor], Tensor]) -> Any:
    def step(projected: Tensor, state: State, weights: Weights) -> tuple[State, Tensor]:
        total = projected + linear(state[0], weights.weight_hh)
        return (activation(total),), total

    return step


_STEPS = {"LSTM": _lstm, "GRU": _gru, "RNN_TANH": _elman(tanh), "RNN_RELU": _elman(relu)}


def _projected(mode: str, x: Tensor, weights: Weights) -> Tensor:
    bias = weights.bias_ih
    if mode != "GRU" and bias is not None and weights.bias_hh is not None:
        bias = bias + weights.bias_hh
    return linear(x, weights.weight_ih, bias)


def one_step(mode: str, x: Tensor, state: State, weights: Weights) -> State:
    return _STEPS[mode](_projected(mode, x, weights), state, weights)[0]  # type: ignore[no-any-return]


def all_steps(
    mode: str, xs: Tensor, state: State, weights: Weights, reverse: bool
) -> tuple[State, Tensor]:
    """The last state and each step's output, for inputs of [steps, batch, features]."""

    rows = xs.shape[1] if xs.ndim == 3 else 1
    is_wide = isinstance(rows, int) and rows >= _WIDE_BATCH and xs.value.device == "cpu"

    def step(state: State, x: Tensor) -> Any:
        projected = _projected(mode, x, weights) if is_wide else x
        new, product = _STEPS[mode](projected, state, weights)
        new = tuple(x.to(like.dtype) for x, like in zip(new, state))  # as autocast may change it
        return new, (new[0], product)

    xs = xs if is_wide else _projected(mode, xs, weights)
    state, (outputs, _) = scan(step, tuple(state), xs, reverse=reverse)
    return state, outputs
