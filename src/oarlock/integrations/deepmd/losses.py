"""DeePMD-kit's losses, on batches whose frames lie end to end."""

from typing import Any

import numpy as np
from deepmd.dpmodel.loss.dos import DOSLoss
from deepmd.dpmodel.loss.ener import EnergyLoss
from deepmd.dpmodel.loss.ener_spin import EnergySpinLoss
from deepmd.dpmodel.loss.property import PropertyLoss
from deepmd.dpmodel.loss.tensor import TensorLoss
from deepmd.utils.data import DataRequirementItem

import oarlock as ol
from oarlock.integrations.deepmd import models
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.descriptors import rows
from oarlock.integrations.deepmd.options import Options

Tensors = dict[str, ol.Tensor]

# The labels of each term, by the end of its prefactors' names.
_TERMS = {
    "e": "energy",
    "f": "force",
    "fr": "force",
    "fm": "force_mag",
    "v": "virial",
    "h": "hessian",
    "ae": "atom_ener",
    "pf": "force atom_pref",
    "gf": "force drdq",
    "dos": "dos",
    "cdf": "dos",
    "ados": "atom_dos",
    "acdf": "atom_dos",
}


class Loss:
    """An input's `loss` section, for that `model`. `wanted` is what it needs of the data."""

    def __init__(self, section: Options, start_rate: float, model: Any) -> None:
        self._names, kind = models.output_names(model), section["type"]
        key, size = self._names.key, model.atomic_model.max_out_size
        fitting = {"energy": "ener_spin" if model.has_spin() else "ener", "dos": "dos"}
        suited = "property" if model.get_var_name() else fitting.get(key, "tensor")
        if kind != suited:
            raise ValueError(f'a model of the {key} needs a loss of type "{suited}", not "{kind}"')
        rate = {"starter_learning_rate": start_rate}
        make, facts = {
            "ener": (EnergyLoss, rate),
            "ener_spin": (EnergySpinLoss, rate),
            "dos": (DOSLoss, rate | {"numb_dos": size}),
            "tensor": (
                TensorLoss,
                {"tensor_name": self._names.atomic, "tensor_size": size, "label_name": key},
            ),
            "property": (
                PropertyLoss,
                {"task_dim": size, "var_name": key, "intensive": model.get_intensive()},
            ),
        }[kind]
        self._loss = models.built("loss", make, **section | facts)
        if not (wanted := self._loss.label_requirement):
            raise ValueError("every prefactor of the loss is 0")
        if kind == "tensor" and (excluded := model.atomic_model.atom_exclude_types):
            kept = [i for i in range(len(model.get_type_map())) if i not in excluded]
            wanted = [_selected(x, kept) if x.atomic else x for x in wanted]
        self.wanted = [*wanted, *models.inputs(model)]
        self.needs_hessian = bool(getattr(self._loss, "has_h", False))
        self._by_atom = {x.key.replace("atomic_", "atom_") for x in wanted if x.atomic}

    def scale_by(self, model: Any) -> None:
        """A property's errors count in units of its spread, once the model has its statistics."""
        for name in ("out_bias", "out_std") if isinstance(self._loss, PropertyLoss) else ():
            if getattr(self._loss, name) is None:
                setattr(self._loss, name, np.array(getattr(model.atomic_model, name)[0, 0]))

    def check(self, data: Dataset) -> list[str]:
        """Refuse a term that would never count. Returns the labels of those that are let pass.

        DeePMD-kit's own inputs give the virial a prefactor whether the data has virials or not. So
        that term is refused only if the data seems to have them in another form.
        """
        drawn, lacking = data.drawn_labels(), []
        if getattr(self._loss, "use_default_pf", False):
            drawn.add("atom_pref")
        has_stresses = any("stress" in survey.unused for survey in data.surveys)
        for term, labels in _TERMS.items():
            if getattr(self._loss, f"has_{term}", False) and (
                absent := set(labels.split()) - drawn
            ):
                if term != "v" or has_stresses:
                    raise ValueError(
                        f"the loss has a term for {min(absent)}.npy, but no system that training "
                        f"draws has that file: add it, or set loss.start_pref_{term} and "
                        f"loss.limit_pref_{term} to 0"
                    )
                lacking.append(labels)
        if isinstance(self._loss, TensorLoss):
            lacking += sorted(
                {x.key.replace("atomic_", "atom_") for x in self._loss.label_requirement} - drawn
            )
        return lacking

    def __call__(
        self, outputs: Tensors, labels: Tensors, atoms: ol.Tensor, rate: Any
    ) -> tuple[ol.Tensor, Tensors]:
        """The loss and the learning curve's errors. `atoms` are each frame's, padded with -1."""

        def by_frame(x: ol.Tensor) -> ol.Tensor:
            real = ol.reshape(atoms >= 0, (*atoms.shape, *[1] * (x.ndim - 1)))
            return ol.where(real, rows(x, atoms), ol.zeros((), dtype=x.dtype))

        whole = self._names.total, "virial", "hessian"
        outputs = {name: x if name in whole else by_frame(x) for name, x in outputs.items()}
        labels = {name: by_frame(x) if name in self._by_atom else x for name, x in labels.items()}
        loss, errors = self._loss(rate, atoms.shape[1], outputs, labels)
        return loss, errors


def _selected(item: Any, types: list[int]) -> Any:
    """The same label, whose file may have rows only for the atoms of these types."""
    options = {"type_sel": types, "output_natoms_for_type_sel": True, "default": item.default}
    return DataRequirementItem(item.key, item.ndof, atomic=True, **options)
