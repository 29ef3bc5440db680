"""What `DeepPot`, `dp test`, `dp model-devi` and `dp show` evaluate a `.dp` file with."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from deepmd.dpmodel.infer import deep_eval
from deepmd.dpmodel.output_def import OutputVariableCategory as Category
from numpy.typing import NDArray

import oarlock as ol
from oarlock.integrations.deepmd import arrays, files
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.neighbours import real_atoms
from oarlock.integrations.deepmd.potential import Potential

log = logging.getLogger(__name__)

_DERIVATIVES = {
    Category.DERV_R: "force",
    Category.DERV_C: "atom_virial",
    Category.DERV_C_REDU: "virial",
}


class DeepEval(deep_eval.DeepEval):
    """The NumPy back end's evaluator, with the model run on Oarlock, a frame at a time."""

    def __init__(
        self,
        model_file: str,
        output_def: Any,
        *args: Any,
        head: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        content = files.read(Path(model_file))
        if isinstance(head, int):  # `dp show` asks for any branch so
            head = list(content.model)[head] if isinstance(content.model, dict) else None
        self.output_def, self.model_path, self.dp = (
            output_def,
            model_file,
            content.branch(head).model,
        )
        self._definition = content.definition
        self.rcut, self.type_map = self.dp.get_rcut(), self.dp.get_type_map()
        self.auto_batch_size = None

    def get_model_size(self) -> dict[str, int]:
        sizes = {name: x.size for name, x in arrays.weights_of(self.dp).items()}
        descriptor = sum(size for name, size in sizes.items() if "descriptor." in name)
        total = sum(sizes.values())
        return {"descriptor": descriptor, "fitting-net": total - descriptor, "total": total}

    def get_model_def_script(self) -> dict[str, Any]:
        """The whole file's, and not only the branch's."""
        return self._definition

    def serialize(self) -> dict[str, Any]:
        return files.serialized(self.dp)

    @cached_property
    def _potential(self) -> Potential | None:
        try:
            return Potential(self.dp)
        except ValueError as error:
            log.warning(f"{self.model_path}: {error}. NumPy runs it, and gives NaN for derivatives")
            return None

    def _eval_model(
        self,
        coords: Any,
        cells: Any,
        types: Any,
        fparam: Any,
        aparam: Any,
        requests: list[Any],
        **others: Any,
    ) -> Any:
        if self._potential is None:
            return super()._eval_model(coords, cells, types, fparam, aparam, requests, **others)
        count, atoms = len(coords), types.shape[-1]
        types = np.broadcast_to(types, (count, atoms))
        results: list[list[NDArray[Any]]] = [[] for _ in requests]
        for i, real in enumerate(types >= 0):
            given = {"aparam": aparam, "spin": others.get("spin")}
            parameters = {
                k: x[i].reshape(atoms, -1)[real] for k, x in given.items() if x is not None
            }
            if fparam is not None:
                parameters["fparam"] = fparam[i]
            frame = real_atoms(types[i], coords[i], None if cells is None else cells[i])
            outputs = self._outputs(frame._replace(parameters=parameters), requests)
            for request, rows in zip(requests, results):
                rows.append(self._answer(request, outputs, real))
        return tuple(np.stack(rows) for rows in results)

    def _outputs(self, frame: Frame, requests: list[Any]) -> dict[str, NDArray[Any]]:
        """The derivatives have a first axis for the output's components."""
        potential = self._potential
        assert potential is not None
        graph = potential.graph([frame])
        components: list[Any] = [None]
        if potential.names.key != "energy" and any(x.category in _DERIVATIVES for x in requests):
            components = list(ol.eye(self.dp.atomic_model.max_out_size, dtype=ol.float64))
        each = [potential.predict(graph, x) for x in components]
        return {
            name: np.stack([x[name].numpy() for x in each])
            if name in _DERIVATIVES.values()
            else first.numpy()
            for name, first in each[0].items()
        }

    def _answer(
        self, request: Any, outputs: dict[str, NDArray[Any]], real: NDArray[Any]
    ) -> NDArray[Any]:
        """One frame's value in DeePMD-kit's shape, with zeros for padding atoms."""
        assert self._potential is not None
        names = self._potential.names
        name = {Category.OUT: names.atomic, Category.REDU: names.total, **_DERIVATIVES}.get(
            request.category
        )
        if request.name.startswith("mask"):
            name = request.name
        elif "_mag" in request.name.removeprefix(names.key):
            name = f"{name}_mag"
        if name not in outputs:  # as the Hessian, which only the calculator gives
            return np.array(np.nan)
        value = outputs[name]
        if name not in (names.total, "virial"):
            whole = np.zeros((*value.shape[:-2], len(real), *value.shape[1:][-1:]), value.dtype)
            whole[(slice(None), real) if value.ndim == 3 else real] = value
            value = whole
        return value.reshape(self._get_output_shape(request, 1, len(real))[1:])
