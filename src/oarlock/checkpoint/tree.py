"""Splits nested state into JSON and named arrays, and joins them again.

`docs/checkpoints.md` specifies the format. Files of every version must load for ever.
"""

import json
import math
import zlib
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.mesh import DeviceMesh
from oarlock.ops.conversion import asarray
from oarlock.ops.interop.reading import data_of
from oarlock.sharding.values import Sharded, on_first_rank
from oarlock.tensor import Tensor, wrap

MAX_DEPTH = 64

Arrays = dict[str, Any]
Keys = tuple[int | str, ...]  # the way from the root to a value


class Gathered(Arrays):
    """If any were sharded, they are whole only on the first rank of `mesh`."""

    mesh: DeviceMesh | None = None


def split(state: Any) -> tuple[str, Gathered]:
    """The JSON that describes `state`, and the arrays that it names."""
    arrays = Gathered()
    return json.dumps(_encoded(state, (), arrays), separators=(",", ":"), allow_nan=False), arrays


def join(text: str, arrays: Arrays) -> Any:
    """The inverse of `split`. It raises `ValueError` if the parts don't fit together."""
    unclaimed = dict(arrays)
    try:
        state = _decoded(json.loads(text), unclaimed)
    except RecursionError:
        raise ValueError("its state is nested too deeply") from None
    if unclaimed:
        raise ValueError(f"its state has no place for the tensor {min(unclaimed)!r}")
    return state


def _encoded(thing: Any, keys: Keys, arrays: Gathered) -> Any:
    if len(keys) > MAX_DEPTH:
        raise ValueError(
            f"save: {_place(keys[:4])} is nested more than {MAX_DEPTH} deep, or contains itself"
        )
    match thing:
        case Tensor():
            source = thing
            if type(value := detached(thing.value)) is Sharded:
                arrays.mesh, source = value.sharding.mesh, wrap(on_first_rank(value))
            record = _stored(data_of(source, "save"), keys, arrays)
            return {"tensor": record, "requires_grad": thing.requires_grad}
        case np.ndarray() if not isinstance(thing, np.ma.MaskedArray):
            return {"array": _stored(thing, keys, arrays)}
        case np.generic() if thing.dtype in dtypes.ALL:
            return {"scalar": _stored(thing, keys, arrays)}
        case None | bool() | str():
            return thing
        case int():
            return thing if abs(thing) < 2**53 else {"int": hex(thing)}
        case float():
            return thing if math.isfinite(thing) else {"float": str(float(thing))}
        case complex():
            return {"complex": [_encoded(x, keys, arrays) for x in (thing.real, thing.imag)]}
        case bytes():
            return {"bytes": thing.hex()}
        case list() | tuple():
            items = [_encoded(x, (*keys, i), arrays) for i, x in enumerate(thing)]
            return items if isinstance(thing, list) else {"tuple": items}
        case Mapping():
            pairs = []
            for key, x in thing.items():
                if not isinstance(key, int | str):
                    raise TypeError(f"save: {_place(keys)} has the key {key!r}; use an int or str")
                pairs.append([_encoded(key, keys, arrays), _encoded(x, (*keys, key), arrays)])
            return {"dict": pairs}
    advice = "; save its state_dict()" if hasattr(thing, "state_dict") else ""
    raise TypeError(f"save: cannot store the {type(thing).__name__} at {_place(keys)}{advice}")


def _decoded(node: Any, arrays: Arrays) -> Any:
    match node:
        case None | bool() | str() | int() | float():
            return node
        case list():
            return [_decoded(x, arrays) for x in node]
        case {"tensor": record, "requires_grad": bool(requires_grad)}:
            return asarray(_claimed(record, arrays), requires_grad=requires_grad)
        case {"array": record}:
            return _claimed(record, arrays)
        case {"scalar": record}:
            return _claimed(record, arrays)[()]
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": "nan" | "inf" | "-inf" as name}:
            return float(name)
        case {"complex": [_, _] as parts}:
            return complex(*_decoded(parts, arrays))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"tuple": list(items)}:
            return tuple(_decoded(items, arrays))
        case {"dict": list(pairs)}:
            return dict(_decoded(pairs, arrays))
    raise ValueError(f"its state holds the unknown value {json.dumps(node):.80}")


def _stored(data: Any, keys: Keys, arrays: Arrays) -> dict[str, Any]:
    """Add `data` to `arrays` under a free name, and return the record that stands for it."""
    dtype = data.dtype if data.dtype.isnative else data.dtype.newbyteorder()
    if dtype not in dtypes.ALL:
        raise TypeError(f"save: cannot store the array of {dtype} at {_place(keys)}")
    array = np.asarray(data, dtype, order="C")
    record = {"dtype": dtype.name, "shape": array.shape, "crc32": _checksum(array)}
    stem = ".".join(map(str, keys)).encode(errors="backslashreplace").decode() if keys else "tensor"
    names = (f"{stem}#{i}" if i > 1 else stem for i in count(1))
    name = next(name for name in names if name not in arrays and name != "__metadata__")
    # safetensors has no complex128.
    arrays[name] = array[..., None].view(np.float64) if dtype == dtypes.complex128 else array
    return {"name": name, **record}


def _claimed(record: dict[str, Any], arrays: Arrays) -> Any:
    """Take the array that `record` stands for out of `arrays`."""
    name = record["name"]
    if name not in arrays:
        raise ValueError(f"the tensor {name!r} is missing")
    array = arrays.pop(name)
    if record["dtype"] == "complex128" and array.dtype == np.float64 and array.shape[-1:] == (2,):
        array = array.view(np.complex128)[..., 0]
    found = {"dtype": array.dtype.name, "shape": list(array.shape), "crc32": _checksum(array)}
    for field, value in found.items():
        if value != record[field]:
            raise ValueError(f"the {field} of the tensor {name!r} is not what was saved")
    return array


def _checksum(array: Any) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8))


def _place(keys: Keys) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in keys)
