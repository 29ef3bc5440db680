"""Runs one primitive on a GPU: as a view, with generated code, by a routine or on the host."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import numpy
from oarlock.backends.gpu import extremes, pairs, single, sorting
from oarlock.backends.gpu.arrays import DeviceArray, empty
from oarlock.backends.gpu.devices import driver_of
from oarlock.backends.gpu.driver import Driver
from oarlock.backends.gpu.memory import downloaded, mirrored, uploaded
from oarlock.backends.patterns import flattened
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, changed
from oarlock.ir.dtypes import DType
from oarlock.ir.meta import reshaped_view
from oarlock.ir.primitive import Primitive, Several
from oarlock.primitives.conversion import imag, real
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import copy, reshape, transfer
from oarlock.primitives.searching import argsort, nonzero
from oarlock.primitives.segments import segment_extreme

_ROUTINES: dict[Primitive, Callable[..., Any]] = {
    argsort: sorting.argsort,
    nonzero: sorting.nonzero,
}


class Route(NamedTuple):
    """A way to run a primitive without generated code. `explain` shows the label."""

    label: str
    run: Callable[[Primitive, Sequence[Any], Params, str], Any]


def run(
    primitive: Primitive,
    operands: Sequence[Any],
    params: Params,
    device: str,
    interprets: bool = False,
) -> Any:
    shape, dtype = primitive.infer(*operands, **params)
    if operands and operands[0].dtype == object:
        return _unboxed(primitive, operands, params, device)
    if not (_is_move(primitive) or _is_interpreted(primitive, interprets)):
        driver = driver_of(device)
        arrays: Sequence[Any] = [x if _is_passed(x) else _on(driver, x) for x in operands]
        if isinstance(primitive, Elementwise):
            arrays = flattened(arrays, _reshaped)
        if (results := single.run(driver, primitive, arrays, params)) is not None:
            if primitive in (gather, index_put):
                with driver.lock:
                    driver.raise_fault()
            return _reshaped(results[0], shape)
    way = route(primitive, params, [*(x.dtype for x in operands), dtype], device, interprets)
    return way.run(primitive, operands, params, device)


def route(
    primitive: Primitive, params: Params, all_dtypes: Sequence[DType], device: str, interprets: bool
) -> Route:
    """How a primitive runs if there is no generated code for it. The result's dtype is last."""
    if _is_move(primitive):
        return Route("move", _moved)
    if np.dtype(object) in all_dtypes and not isinstance(primitive, Several):  # as a tuple's is
        return Route("reference", _unboxed)
    if device == "cpu":
        return Route("on the CPU,", _on_host)
    if not _is_interpreted(primitive, interprets):
        found = _routine(driver_of(device), primitive, params, all_dtypes)
        if found is not None:
            return Route("routine", partial(_by_routine, found))
    return Route("copy to host and back for", _on_host)


def _is_move(primitive: Primitive) -> bool:
    return primitive.is_view or primitive is transfer


def _is_interpreted(primitive: Primitive, interprets: bool) -> bool:
    return interprets and primitive is not copy  # the way to the host needs that


def _moved(primitive: Primitive, operands: Sequence[Any], params: Params, device: str) -> Any:
    if primitive is transfer:
        return copied(operands[0], device)
    return _view(primitive, _on(driver_of(device), operands[0]), params)


def _unboxed(primitive: Primitive, operands: Sequence[Any], params: Params, device: str) -> Any:
    """An object holds another library's results, which are already where they belong."""
    return primitive.reference(*operands, **params)


def _by_routine(
    routine: Callable[..., Any], _: Primitive, operands: Sequence[Any], params: Params, device: str
) -> Any:
    with changed(device=device, record=None):
        return routine(*(_on(driver_of(device), x) for x in operands), **params)


def _routine(
    driver: Driver, primitive: Primitive, params: Params, all_dtypes: Sequence[DType]
) -> Callable[..., Any] | None:
    if (library := driver.routine(primitive, all_dtypes[0])) is not None:
        return lambda *arrays, **params: library(*map(contiguous, arrays), **params)
    if not dtypes.COMPLEX.isdisjoint(all_dtypes):
        return pairs.by_parts(primitive, params)
    if primitive is segment_extreme and all_dtypes[0] in (dtypes.int64, dtypes.uint64):
        return extremes.of_wide_integers
    return _ROUTINES.get(primitive)


def _on_host(primitive: Primitive, operands: Sequence[Any], params: Params, device: str) -> Any:
    """The reference's result, on the device."""
    out = numpy.run(primitive, list(map(np.asarray, operands)), params)
    return tuple(copied(x, device) for x in out) if type(out) is tuple else copied(out, device)


def _is_passed(x: Any) -> bool:
    return type(x) is not DeviceArray and not x.shape and x.dtype not in dtypes.COMPLEX


def _on(driver: Driver, x: Any) -> DeviceArray:
    if type(x) is DeviceArray and x.driver is driver:
        return x
    return mirrored(driver, np.asarray(x))


def _reshaped(x: DeviceArray, shape: Any) -> DeviceArray:
    """Of a contiguous array."""
    return DeviceArray(x.driver, x.base, x.dtype, shape, None, x.offset, x.flags.writeable)


def _view(primitive: Primitive, x: DeviceArray, params: Params) -> DeviceArray:
    dtype = dtypes.to_real(x.dtype) if primitive in (real, imag) else x.dtype
    if primitive is not reshape:
        return x.laid_out(primitive.reference(x.layout(), **params), dtype)
    if not x.flags.c_contiguous:
        if (layout := reshaped_view(x.layout(), params["shape"])) is not None:
            return x.laid_out(layout, dtype)
        x = contiguous(x)
    return _reshaped(x, params["shape"])


def contiguous(x: DeviceArray) -> DeviceArray:
    return x if x.flags.c_contiguous else copied(x, x.device)


def copied(x: Any, device: str) -> Any:
    """A fresh, contiguous copy on any device, from any."""
    if device == "cpu":
        return downloaded(contiguous(x)) if type(x) is DeviceArray else np.array(x, order="C")
    if x.device == device:
        return run(copy, [x], {}, device)
    array = np.asarray(x)
    if 0 not in array.strides:
        return uploaded(driver_of(device), array)
    result = empty(driver_of(device), array.shape, array.dtype)
    overwrite(result, array)
    return result


def overwrite(target: Any, source: Any) -> None:
    """`np.copyto`, for arrays of one dtype."""
    if type(target) is not DeviceArray:
        np.copyto(target, np.asarray(source))
    elif target.dtype in dtypes.COMPLEX:
        source = copied(_on(target.driver, source), target.device)
        for part in real, imag:
            overwrite(*(run(part, [x], {}, target.device) for x in (target, source)))
    elif _is_passed(source):
        single.overwrite(target, source)
    else:
        source = _on(target.driver, source)
        overlaps = np.may_share_memory(target, source)
        single.overwrite(target, copied(source, target.device) if overlaps else source)


def _sharing(ask: Callable[..., bool]) -> Callable[[Any, Any], bool]:
    def shares(a: Any, b: Any) -> bool:
        if type(a) is not type(b) or a.driver is not b.driver:
            return False
        return (a.base is b.base or a.is_foreign or b.is_foreign) and ask(a.layout(), b.layout())

    return shares


DeviceArray.functions |= {
    np.asarray: lambda x: copied(x, "cpu"),
    np.copy: lambda x, order: copied(x, x.device),
    np.copyto: overwrite,
    np.may_share_memory: _sharing(np.may_share_memory),
    np.shares_memory: _sharing(np.shares_memory),
}
