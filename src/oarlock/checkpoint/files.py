"""`save` and `load`: the safetensors file, its version, and what can be wrong with it."""

import os
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from oarlock.checkpoint import tree
from oarlock.disk import atomic
from oarlock.ir.dispatch import context
from oarlock.ir.mesh import group_of, shared
from oarlock.ir.origin import TraceError, user_line
from oarlock.ops.conversion import asarray
from oarlock.ops.dispatch.devices import usable
from oarlock.tensor import Tensor
from oarlock.tracebacks import hiding_frames

FORMAT_VERSION = 1

_VERSION, _STATE, _CHECKSUM = _OURS = "oarlock:version", "oarlock:state", "oarlock:crc32"
_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", "C64"} | {
    f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)
}
_PICKLE_MARKS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # how the two formats of torch.save begin


@hiding_frames
def save(obj: Any, f: str | os.PathLike[str]) -> None:
    """Write tensors, or dicts, lists and tuples of tensors and plain values, to the file `f`.

    If the save fails or is killed, an earlier file of that name stays whole. If any tensor is
    sharded, every rank must call this: the first writes the wholes, and the others wait for it.
    """
    path = _path("save", f)
    text, arrays = tree.split(obj)
    if arrays.mesh is None:
        _write(path, text, arrays)
        return
    failure = None
    try:
        if arrays.mesh.get_rank() == 0:
            _write(path, text, arrays)
    except (OSError, ValueError) as error:
        failure = error
    if failure := shared(group_of(arrays.mesh, ()).world, "save", failure)[0]:
        raise failure


def _write(path: Path, text: str, arrays: tree.Arrays) -> None:
    # Readers of PyTorch weights look for "format".
    metadata = {"format": "pt", _VERSION: str(FORMAT_VERSION), _STATE: text, _CHECKSUM: _crc(text)}
    try:
        content = safetensors.numpy.save(arrays, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(f"save: {error}; keep long lists of numbers in tensors") from None
    try:
        atomic.replace(path, content)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"save: {error.strerror}", str(path)) from None


@hiding_frames
def load(
    f: str | os.PathLike[str], map_location: str | None = None, *, weights_only: bool = True
) -> Any:
    """What `save` wrote to `f`; or, of any other safetensors file, a dict of its tensors.

    `map_location` is the device for the tensors, by default the CPU. `weights_only` is PyTorch's,
    and changes nothing: no file can run code.
    """
    path = _path("load", f)
    device = "cpu" if map_location is None else usable(map_location)
    state = _state(path)

    def moved(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return asarray(x.detach(), device=device, requires_grad=x.requires_grad)

    try:
        import optree  # slow to import, and most programs never need it

        return state if device == "cpu" else optree.tree_map(moved, state)
    except TypeError as error:
        raise TypeError(
            f"load: {path} has a tensor that {device} cannot hold; leave out map_location, since "
            "load_state_dict moves and converts what it is given"
        ) from error


def _state(path: Path) -> Any:
    metadata, arrays = _read(path)
    if metadata.keys().isdisjoint(_OURS):
        return {name: asarray(array) for name, array in arrays.items()}
    try:
        if metadata.get(_VERSION) != str(FORMAT_VERSION):
            raise ValueError("it has no valid format version")
        if _STATE not in metadata or metadata.get(_CHECKSUM) != _crc(metadata[_STATE]):
            raise ValueError("its state is not what was saved")
        return tree.join(metadata[_STATE], arrays)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"load: {path} is damaged: {error}") from None


def _read(path: Path) -> tuple[dict[str, str], tree.Arrays]:
    with path.open("rb") as raw:
        start = raw.read(4)
    try:
        # A mapped file that another process shortens would crash this one.
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            metadata, names = file.metadata() or {}, file.keys()
            version = metadata.get(_VERSION, "")
            if version.isdecimal() and float(version) > FORMAT_VERSION:
                raise ValueError(
                    f"load: {path} has format version {version}, but this Oarlock reads up to "
                    f"version {FORMAT_VERSION}; upgrade it"
                )
            for name in names:
                if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                    raise ValueError(f"load: {name!r} in {path} has the unsupported dtype {dtype}")
            return metadata, {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        if start in _PICKLE_MARKS:
            raise ValueError(
                f"load: {path} looks like a pickle from torch.save, which could run code; write "
                "it with safetensors.torch.save_file instead"
            ) from None
        raise ValueError(f"load: {path} is damaged, or is no safetensors file: {error}") from None


def _path(caller: str, f: object) -> Path:
    if context.trace is not None:
        raise TraceError(
            f"{user_line()}: {caller} would run only while the compiled function is traced; "
            "call it outside"
        )
    if not isinstance(f, str | os.PathLike):
        raise TypeError(f"{caller}: f must be a path, not a {type(f).__name__}")
    return Path(f)


def _crc(text: str) -> str:
    return str(zlib.crc32(text.encode()))
