"""DPA4's energy fitting for several tasks, which DeePMD-kit has only in its PyTorch back end.

One net serves all tasks, and a one-hot "case" tells it which. The case is either more inputs, or
with `case_film_embd` it scales and shifts each layer's features (FiLM; Perez et al., 2018).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from deepmd.dpmodel.fitting import dpa4_ener
from deepmd.dpmodel.utils.network import NativeLayer, get_activation_fn
from deepmd.dpmodel.utils.seed import child_seed

from oarlock.integrations.deepmd.graph import Array

_FIRST_STRENGTH = 0.01


class Fitting(dpa4_ener.SeZMEnergyFittingNet):
    def __init__(
        self,
        ntypes: int,
        dim_descrpt: int,
        neuron: list[int] | None = None,
        dim_case_embd: int = 0,
        case_film_embd: bool = False,
        **options: Any,
    ) -> None:
        inputs = {key: options.get(key, 0) for key in ("numb_fparam", "numb_aparam")}
        neuron = dpa4_ener._resolve_auto_neuron(
            neuron,
            dim_descrpt=dim_descrpt,
            dim_case_embd=dim_case_embd,
            case_film_embd=case_film_embd,
            use_aparam_as_mask=False,
            **inputs,
        )
        super().__init__(ntypes, dim_descrpt, neuron, **options)
        if not dim_case_embd:
            return
        self.dim_case_embd, self.case_embd = dim_case_embd, np.zeros(dim_case_embd, self.prec)
        if not case_film_embd:
            self._build_glu_fitting_layers()
            return
        self.case_film_embd = True
        for i, net in enumerate(self.nets.networks):
            plain = net.serialize() | {"dim_case_embd": dim_case_embd}
            self.nets[i] = _Modulated(plain, child_seed(self.seed, i), all(self.trainable))

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Any:
        if data.get("case_film_embd"):
            trainable = bool(np.all(data["trainable"]))
            nets = [_Modulated(x, None, trainable) for x in data["nets"]["networks"]]
            data = data | {"nets": data["nets"] | {"networks": nets}}
        fitting = super().deserialize(data)
        for net in fitting.nets.networks:  # whose own data does not say
            net.trainable = all(fitting.trainable)
        return fitting


class _Modulated(dpa4_ener.GLUFittingNet):
    """The net that `data` holds, with new weights for FiLM if it has none."""

    def __init__(self, data: dict[str, Any], seed: Any, trainable: bool) -> None:
        plain = dpa4_ener.GLUFittingNet.deserialize(data | {"case_film_embd": False})
        self.__dict__.update(vars(plain), case_film_embd=True, trainable=trainable)
        hidden, code = 32 * math.ceil(self.dim_case_embd / 8), 4 * self.descriptor_dim
        seed = child_seed(seed, len(self.neuron))
        self.case_layers = [
            NativeLayer(*sizes, False, False, function, False, self.precision, child_seed(seed, i))
            for i, (*sizes, function) in enumerate(
                [(self.dim_case_embd, hidden, self.activation_function), (hidden, code, None)]
            )
        ]
        widths, dtype = [self.descriptor_dim, *self.neuron], self.output_layer.w.dtype
        self.projectors = [np.zeros((code, 2 * width), dtype) for width in widths]
        self.adam_log_scale, self.adam_log_shift = (
            np.full(len(widths), math.log(_FIRST_STRENGTH), dtype) for _ in range(2)
        )
        for name, x in self._film_weights() if data["case_film_embd"] else ():
            x[...] = data["@variables"][name]

    def call_until_last(self, inputs: Array) -> Array:
        """`inputs` end with the case."""
        xp, activation = array_namespace(inputs), get_activation_fn(self.activation_function)
        code = self.case_layers[1](self.case_layers[0](inputs[..., self.in_dim :]))

        def modulated(x: Array, i: int) -> Array:
            film, width = xp.tanh(code @ self.projectors[i]), x.shape[-1]
            scale = 1 + xp.exp(self.adam_log_scale[i]) * film[..., :width]
            return x * scale + xp.exp(self.adam_log_shift[i]) * film[..., width:]

        x = modulated(inputs[..., : self.descriptor_dim], 0)
        x = xp.concat([x, inputs[..., self.descriptor_dim : self.in_dim]], axis=-1)
        for i, (width, layer) in enumerate(zip(self.neuron, self.hidden_layers), 1):
            both = layer(x)
            x = modulated(both[..., :width] * activation(both[..., width:]), i)
        return x

    def serialize(self) -> dict[str, Any]:
        data: dict[str, Any] = super().serialize()
        data["@variables"].update(self._film_weights())
        return data

    def _film_weights(self) -> Iterator[tuple[str, Array]]:
        """By the PyTorch back end's names."""
        for i, layer in enumerate(self.case_layers, 1):
            yield f"case_film.case_layer{i}.matrix", layer.w
        for i, x in enumerate(self.projectors):
            yield f"case_film.projectors.{i}", x
        yield "case_film.adam_case_film_scale_strength_log", self.adam_log_scale
        yield "case_film.adam_case_film_shift_strength_log", self.adam_log_shift
