"""Builds DeePMD-kit's models from an input's `model` section or a file, and says what they take."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from deepmd.dpmodel.atomic_model import DPAtomicModel, LinearEnergyAtomicModel
from deepmd.dpmodel.fitting.base_fitting import BaseFitting
from deepmd.dpmodel.fitting.dpa4_ener import _resolve_auto_neuron
from deepmd.dpmodel.model import model as factory
from deepmd.dpmodel.model import model_factory
from deepmd.dpmodel.model.base_model import BaseModel
from deepmd.dpmodel.model.spin_model import SpinModel
from deepmd.dpmodel.utils.network import EmbeddingNet
from deepmd.utils.bridging import expand_bridging_method
from deepmd.utils.data import DataRequirementItem
from deepmd.utils.spin import normalize_spin_use_spin

from oarlock.integrations.deepmd import cases, sezm
from oarlock.integrations.deepmd.options import Options

_TENSORS = {"dipole": "dipole", "polarizability": "polar"}


class Names(NamedTuple):
    """What DeePMD-kit calls a model's output: in its data, for each atom, and for a frame."""

    key: str
    atomic: str
    total: str


def output_names(model: Any) -> Names:
    key = model.atomic_model.bias_keys[0]
    if key in _TENSORS:
        return Names(key, _TENSORS[key], f"global_{_TENSORS[key]}")
    return Names(key, f"atom_{key}", key)


def inputs(model: Any) -> list[Any]:
    """The arrays that a model takes beside the structure."""
    items = []
    if size := model.get_dim_fparam():
        default = np.asarray(model.get_default_fparam()) if model.has_default_fparam() else None
        is_needed = default is None
        items.append(
            DataRequirementItem("fparam", size, must=is_needed, default=0 if is_needed else default)
        )
    if size := model.get_dim_aparam():
        items.append(DataRequirementItem("aparam", size, atomic=True, must=True))
    if model.has_spin():
        is_needed = not model.spin.allow_missing_label
        items.append(DataRequirementItem("spin", 3, atomic=True, must=is_needed))
    return items


def learned(model: Any) -> Any:
    """The atomic model with the descriptor, if only one has any: also beside a table or ZBL."""
    atomic = model.atomic_model
    found = [x for x in getattr(atomic, "models", ()) if isinstance(x, DPAtomicModel)]
    return found[0] if len(found) == 1 else atomic


def new(definition: Options) -> Any:
    """With random weights, and no statistics."""
    with _any_linear_parts(), _any_cases():
        return built("model", _new, expand_bridging_method(copy.deepcopy(definition)))


def serialized(model: Any) -> Options:
    # DeePMD-kit zeroes the nets of excluded pairs first. But those of `se_e3` belong to two
    # neighbours, and still serve the centres that do not exclude them.
    with mock.patch.object(EmbeddingNet, "clear", lambda _: None):
        data: Options = model.serialize()
    return data


def deserialized(data: Options) -> Any:
    with _any_linear_parts(), _any_cases():
        return BaseModel.deserialize(sezm.portable(data))


def built(what: str, make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`make(...)`, whose many ways to refuse a value become one that names the section."""
    try:
        return make(*args, **kwargs)
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = repr(error) if error.args else "its options contradict each other"
        raise ValueError(f"DeePMD-kit refuses the {what}: {cause}") from error


def _new(definition: Options) -> Any:
    """Spells the options of DeePMD-kit's other back ends as its portable models take them."""
    if definition.get("type", "standard").lower() in ("dpa4", "sezm"):
        definition["type"], fitting = "standard", definition["fitting_net"]
        if fitting["type"] == "property":  # a width of 0 is chosen as in an energy's fitting
            inputs = {key: fitting[key] for key in ("numb_fparam", "numb_aparam", "dim_case_embd")}
            fitting["neuron"] = _resolve_auto_neuron(
                fitting["neuron"],
                dim_descrpt=definition["descriptor"]["channels"],
                case_film_embd=False,
                use_aparam_as_mask=False,
                **inputs,
            )
    definition.get("fitting_net", {}).pop("sel_type", None)  # which is in atom_exclude_types too
    if "descriptor" in definition and definition.get("spin", {}).get("scheme") == "deepspin":
        return _with_virtual_atoms(definition)
    return factory.get_model(definition)


def _with_virtual_atoms(definition: Options) -> Any:
    """With the PyTorch back end's reading of the options, which the portable factory lacks."""
    spin, descriptor = definition["spin"], definition["descriptor"]
    spin["use_spin"] = normalize_spin_use_spin(spin["use_spin"], definition["type_map"])
    if descriptor.get("env_protection") == 0:  # a small spin puts two atoms very close
        descriptor["env_protection"] = 0.01
    if descriptor["type"] == "dpa4":
        descriptor["sel"] = 2 * int(np.sum(descriptor["sel"])) + 1
    elif spin["allow_missing_label"]:
        raise ValueError("spin.allow_missing_label needs DPA4")
    model = model_factory.get_spin_model(
        definition, standard_model_factory=factory.get_standard_model, spin_model=SpinModel
    )
    model.spin.allow_missing_label = spin["allow_missing_label"]
    return model


def _any_cases() -> AbstractContextManager[Any]:
    kinds = dict.fromkeys(["dpa4_ener", "sezm_ener"], cases.Fitting)
    return mock.patch.dict(BaseFitting.get_plugins(), kinds)


@contextmanager
def _any_linear_parts() -> Iterator[None]:
    """Let a linear model have an `se_e2_a` part, as it may in the TensorFlow back end.

    The portable class evaluates such a part rightly, but its constructor refuses one.
    """
    construct = LinearEnergyAtomicModel.__init__

    def constructed(self: Any, *args: Any, **kwargs: Any) -> None:
        with mock.patch.object(DPAtomicModel, "mixed_types", lambda _: True):
            construct(self, *args, **kwargs)
        self.mixed_types_list = [part.mixed_types() for part in self.models]

    with mock.patch.object(LinearEnergyAtomicModel, "__init__", constructed):
        yield
