"""From recordings to a folder: the library, its header, its weights and its description."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from oarlock import progress
from oarlock.backends.cpu import blas, host
from oarlock.disk import atomic
from oarlock.exporting import layout, linking
from oarlock.exporting.expressions import listed, string
from oarlock.exporting.planning import Planned, Planner
from oarlock.exporting.recording import Recording, Sizes, recordings
from oarlock.exporting.source import DATA_FILE, Source
from oarlock.exporting.targets import processor
from oarlock.ir.locking import tracing
from oarlock.ir.shapes import Shape, resolved
from oarlock.version import __version__

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Interface:
    """More functions for the library, which are built on `oarlock_call`.

    It makes the function's inputs itself, so it knows the `typical` size of each one's dynamic
    axis, and needs no traces for sizes of 0 and 1.
    """

    header: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    description: Mapping[str, Any] = field(default_factory=dict)
    typical: Mapping[str, int] | None = None


def write(
    record: Callable[[Sizes], Recording],
    folder: Path,
    target: str,
    threads: int | None,
    interface: Interface = Interface(),
) -> Path:
    check_request(folder, target, threads)
    chosen, threads = processor(target), threads or max(host.machine().threads, 2)
    with tracing, progress.compiling():
        found = recordings(record) if interface.typical is None else [record({})]
        written = {id(x.tensor) for each in found for x in each.weights if x.new is not None}
        counts = sorted({1, threads})
        traces = [Planner(x, chosen, counts, written, interface.typical).planned() for x in found]
        weights = _Weights(traces)
        source = Source(traces, weights.positions)
        libraries = _blas_files() if source.routines and not chosen.is_foreign else {}
        first = found[0]
        description = {
            "oarlock_format": layout.FORMAT,
            "oarlock_version": __version__,
            "target": chosen.name,
            "architecture": chosen.architecture,
            "threads": counts,
            **_signature(first),
            **interface.description,
        }
        text = json.dumps(description, indent=2) + "\n"
        loaded = (string(name) for name in libraries if ".so" in Path(name).suffixes)
        fields = {
            "description": string(text),
            "processor": listed([string(chosen.name), *chosen.cpuid, chosen.saved]),
            "output_count": len(first.outputs),
            "blas_files": f"(const char *const[]){listed([*loaded, 0])}",
            "blas_callers": blas.most_callers() if libraries else 0,
            **weights.fields,
        }
        header = linking.own_file(layout.HEADER) + interface.header + _positions(first)
        texts = {layout.HEADER: header, "model.c": source.text(first.inputs, fields)}
        parts = {name: x.encode() for name, x in {**texts, **interface.sources}.items()}
        parts |= {f"{name}.o": x for name, x in source.objects.items()}
        library = linking.link(chosen, parts | {DATA_FILE: bytes(source.data)})

    # The description comes first, so that even a folder that is left half written is known as ours.
    files = {layout.DESCRIPTION: text.encode(), layout.HEADER: header.encode()}
    files |= {name: path.read_bytes() for name, path in libraries.items()}
    for name, content in (
        files | {layout.WEIGHTS: weights.content, layout.LIBRARY: library}
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        atomic.replace(folder / name, content)
    return folder


def check_request(folder: Path, target: str, threads: int | None) -> None:
    """What can fail before any work is done. An export replaces an earlier one, and no more."""
    linking.compiler_for(processor(target))
    if not (threads is None or (type(threads) is int and 1 <= threads <= _MOST_THREADS)):
        raise ValueError(f"export: threads is from 1 to {_MOST_THREADS}, not {threads!r}")
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"export: {folder} is a file, and an export is a folder")
    try:
        layout.description_in(folder)
    except (FileNotFoundError, ValueError):
        for name in layout.DESCRIPTION, layout.HEADER, layout.WEIGHTS, layout.LIBRARY, layout.BLAS:
            if os.path.lexists(folder / name):
                raise FileExistsError(
                    f"export: {folder / name} would be replaced, and is not part of an earlier "
                    "export; choose another folder"
                ) from None


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}_{i}" if i > 1 else name for i in range(1, len(found) + 2))
        found[next(x for x in numbered if x not in found)] = None
    return list(found)


class _Weights:
    """The file, and the `fields` by which the library finds each weight and tests the whole."""

    def __init__(self, traces: Sequence[Planned]) -> None:
        weights = {id(x.tensor): x for trace in traces for x in trace.recording.weights}
        self.positions = {key: i for i, key in enumerate(weights)}
        names = _distinct(x.name.removeprefix("self.") for x in weights.values())
        arrays = {name: np.array(x.array, order="C") for name, x in zip(names, weights.values())}
        self.content = content = safetensors.numpy.save(arrays)
        start = 8 + int.from_bytes(content[:8], "little")
        entries = json.loads(content[8:start])
        spans = (entries[name]["data_offsets"] for name in names)
        sums = np.cumsum(
            np.frombuffer(content + bytes(8 - len(content) % 8), "<u8"), dtype=np.uint64
        )
        self.fields = {
            "weights_file": string(layout.WEIGHTS),
            "weight_count": len(names),
            "weights": f"(const Weight[]){listed(listed([start + a, b - a]) for a, b in spans)}",
            "weights_bytes": len(content),
            "weights_sums": listed(f"UINT64_C({n})" for n in (sums[-1], sums.sum(dtype=np.uint64))),
        }


def _blas_files() -> dict[str, Path]:
    """OpenBLAS after the libraries that it needs, and their licence, by their new paths."""
    files = metadata.files("scipy-openblas32") or []
    wanted = (x for x in files if ".so" in x.suffixes or x.name.startswith("LICENSE"))
    order = sorted(wanted, key=lambda x: ("openblas" in x.name, "gfortran" in x.name))
    return {f"{layout.BLAS}/{x.name}": Path(str(x.locate())) for x in order}


def _signature(recording: Recording) -> dict[str, Any]:
    """A size is a number, or else a formula in the inputs' sizes."""
    scope = recording.scope

    def spelled(shape: Shape) -> list[int | str]:
        return [n if isinstance(n, int) else scope.describe(n) for n in map(resolved, shape)]

    inputs = []
    for x in recording.inputs:
        own = [f"{x.name}.shape[{i}]" if i in x.dynamic else n for i, n in enumerate(x.example)]
        shape = own if x.node is None else spelled(x.node.shape)
        inputs.append({"name": x.name, "dtype": str(x.dtype), "shape": shape})
    outputs = [
        {"name": name, "dtype": str(x.dtype), "shape": spelled(x.shape)}
        for name, x in recording.outputs
    ]
    guards = [scope.describe(x) for x in (*scope.guards, *scope.checks)]
    return {"inputs": inputs, "outputs": outputs, "guards": guards}


def _positions(recording: Recording) -> str:
    """The end of the header: an enum of the inputs, and one of the outputs."""
    groups = {
        "INPUT": [x.name for x in recording.inputs],
        "OUTPUT": [x for x, _ in recording.outputs],
    }
    lines = ["", "/* The positions of this model's tensors, and their counts. */"]
    lines += ["#ifndef OARLOCK_POSITIONS", "#define OARLOCK_POSITIONS"]
    for kind, names in groups.items():
        spelled = _distinct(re.sub("[^A-Za-z0-9]+", "_", name).upper() for name in names)
        lines += [
            "enum {",
            *(f"    OARLOCK_{kind}_{x}," for x in spelled),
            f"    OARLOCK_{kind}S",
            "};",
        ]
    return "\n".join([*lines, "#endif", ""])
