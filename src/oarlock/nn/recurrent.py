"""Recurrent layers, with PyTorch's parameters and their order of gates."""

import math
from typing import Any

from oarlock.nn import init
from oarlock.nn.configured import described
from oarlock.nn.functional import dropout as dropped
from oarlock.nn.functional.recurrences import Weights, all_steps, one_step
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import empty
from oarlock.ops.shape.joining import concat, stack
from oarlock.tensor import Tensor

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class _Recurrent(Module):
    """Every parameter starts uniform within ±1 / sqrt(hidden_size)."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.bias, self.proj_size = bias, proj_size
        self._require(mode in _GATES, "nonlinearity must be 'tanh' or 'relu'")
        self._require(hidden_size > 0, f"hidden_size must be positive, not {hidden_size}")
        self._require(0 <= proj_size < hidden_size, "proj_size must be less than hidden_size")

    def _require(self, condition: object, requirement: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {requirement}")

    def _add_weights(self, suffix: str, inputs: int, **options: Any) -> None:
        gates, outputs = _GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        shapes: dict[str, Any] = {"weight_ih": (gates, inputs), "weight_hh": (gates, outputs)}
        shapes |= {"bias_ih": gates, "bias_hh": gates} if self.bias else {}
        shapes |= {"weight_hr": (outputs, self.hidden_size)} if self.proj_size else {}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, Parameter(empty(shape, **options)))

    def _weights(self, suffix: str) -> Weights:
        found: Any = [getattr(self, name + suffix, None) for name in Weights._fields]
        return Weights(*found)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for x in self.parameters():
            init.uniform_(x, -bound, bound)

    def _check_input(self, x: Any, rank: int) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{type(self).__name__}: the input is a {type(x).__name__}, not a tensor"
            )
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            wanted = f"{rank - 1} or {rank} axes, the last of size {self.input_size}"
            self._require(False, f"the input must have {wanted}, not shape {x.shape}")

    def _state(self, given: Any, x: Tensor, leading: tuple[Any, ...]) -> list[Tensor]:
        """The hidden state, and an LSTM's cell. Their shapes start with `leading`."""
        widths = [self.proj_size or self.hidden_size, *[self.hidden_size] * (self.mode == "LSTM")]
        shapes = [(*leading, width) for width in widths]
        if given is None:
            return [x.new_zeros(shape) for shape in shapes]
        state = list(given) if isinstance(given, tuple | list) else [given]
        self._require(len(state) == len(shapes), f"the state must be {len(shapes)} tensors")
        for part, shape in zip(state, shapes):
            if part.shape != shape:
                self._require(False, f"the state must have shape {shape}, not {part.shape}")
        return state


class RNNBase(_Recurrent):
    """`forward(input, hx=None)` gives each step's output of the last layer, and each last state.

    The input is [steps, batch, features], with the batch first if `batch_first`, or with no batch.
    A state is [layers * directions, batch, features], and zeros by default.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias, proj_size)
        self._require(num_layers > 0, f"num_layers must be positive, not {num_layers}")
        self._require(0 <= dropout <= 1, f"dropout must be from 0 to 1, not {dropout}")
        self._require(mode == "LSTM" or not proj_size, "only an LSTM has a proj_size")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = float(dropout), bidirectional
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, device=device, dtype=dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        self._check_input(input, 3)
        is_turned = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1) if is_turned else input
        first = self._state(hx, x, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1]))
        last: list[Any] = []
        for layer in range(self.num_layers):
            x, outputs = dropped(x, self.dropout, self.training) if layer else x, []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                state = [part[len(last)] for part in first]
                new, output = all_steps(self.mode, x, state, self._weights(suffix), bool(reverse))
                last.append(new)
                outputs.append(output)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        stacks = tuple(stack(parts) for parts in zip(*last))
        return x.transpose(0, 1) if is_turned else x, stacks if self.mode == "LSTM" else stacks[0]

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch needs it for cuDNN."""

    def extra_repr(self) -> str:
        usual = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        usual |= {"dropout": 0, "bidirectional": False}
        unusual = described(self, *[name for name in usual if getattr(self, name) != usual[name]])
        return f"{self.input_size}, {self.hidden_size}, {unusual}".removesuffix(", ")


class RNN(RNNBase):
    """`h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)`, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair: the hidden state, and the cell.

    >>> outputs, (hidden, cell) = ol.nn.LSTM(3, 5, num_layers=2)(ol.ones(7, 4, 3))
    >>> outputs.shape, hidden.shape
    ((7, 4, 5), (2, 4, 5))
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **options: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **options)


class GRU(RNNBase):
    """Gated recurrent units."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **options: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **options)


class RNNCellBase(_Recurrent):
    """One step: `forward(input, hx=None)` gives the next state."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 2)
        state = one_step(
            self.mode, input, self._state(hx, input, input.shape[:-1]), self._weights("")
        )
        return state if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{', bias=False' * (not self.bias)}"


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            f"RNN_{nonlinearity.upper()}", input_size, hidden_size, bias, device, dtype
        )
        self.nonlinearity = nonlinearity


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)
