"""Turns each ATen call of a trace into nodes.

In order of preference it is a view, a lowering, one of PyTorch's decompositions, or a step that
PyTorch runs. A form that writes is its functional form, followed by a write.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oarlock.capture.suspension import unobserved
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed, context
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.dispatch.construction import cast
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import number
from oarlock.primitives.movement import broadcasted, reshaped, transferred
from oarlock.primitives.reductions import reduce
from oarlock.primitives.searching import nonzero
from oarlock.tensor.writes import assign
from oarlock.torch import fallback, views
from oarlock.torch import strides as layouts
from oarlock.torch.arguments import leaves, mapped
from oarlock.torch.dtypes import OURS
from oarlock.torch.examples import Example, example_of, examples_in, results_of, tensors_in
from oarlock.torch.operators import DECOMPOSITIONS, LOWERINGS
from oarlock.torch.symbols import hint, ours, theirs
from oarlock.torch.tensors import Traced, View, fresh, repoint

if TYPE_CHECKING:
    from oarlock.torch.trace import Trace

aten: Any = torch.ops.aten
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking"})
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXED = (aten.index.Tensor, aten.index_put.default, aten._index_put_impl.default)


def _signature(op: Any) -> list[tuple[str, str]]:
    return [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]


@functools.cache
def _sibling(op: Any, name: str) -> Any:
    """The overload of `aten.name` that takes the same arguments, and has no `out`."""
    packet = getattr(aten, name, None) if op.namespace == "aten" else None
    overloads = [getattr(packet, x) for x in packet.overloads()] if packet else []
    plain = (x for x in overloads if not any(y.is_out for y in x._schema.arguments))
    types = [kind for _, kind in _signature(op)]
    return next((x for x in plain if [kind for _, kind in _signature(x)] == types), None)


def _argument(x: Any) -> Any:
    if isinstance(x, Traced):
        return x._view.tensor
    return OURS.get(x, x) if isinstance(x, torch.dtype) else ours(x)


def _like(results: Any, tensors: list[Any]) -> Any:
    """`tensors`, nested as the examples in `results` are."""
    remaining = iter(tensors)

    def take(part: Any) -> Any:
        is_nest = isinstance(part, tuple | list) and not isinstance(part, Example)
        return type(part)(map(take, part)) if is_nest else next(remaining)

    return take(results)


def _placed(value: Value, strides: Any = None) -> View:
    """On the device of the operator's results."""
    return fresh(transferred(value, context.device), strides)


def _made(value: Value, example: Example) -> Traced:
    return Traced(_placed(value, layouts.dense(value.shape, example.order)))


class Dispatcher(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._lines: dict[int, str] = {}  # by the number of the step on PyTorch's tape
        self._special: dict[Any, Callable[..., Any]] = {
            aten._local_scalar_dense.default: self._item,
            aten.is_nonzero.default: lambda x: bool(self._item(x)),
            aten.equal.default: self._equal,
            aten.is_same_size.default: lambda a, b: a.shape == b.shape,
            aten.copy_.default: self._copy,
            aten.nonzero.default: self._nonzero,
            aten.masked_select.default: self._masked_select,
            aten.empty_strided.default: self._empty_strided,
            aten.new_empty_strided.default: self._new_empty_strided,
            aten.resize_.default: self._resize,
            # C++ code that cannot work with symbols asks for these.
            aten.size.default: lambda x: list(map(self._fixed, x.shape)),
            aten.stride.default: lambda x: list(map(self._fixed, x.stride())),
            aten.numel.default: lambda x: self._fixed(x.numel()),
            aten.storage_offset.default: lambda x: self._fixed(x.storage_offset()),
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would take a second to import

    def _fixed(self, size: Any) -> Any:
        size = ours(size)
        return self._trace.scope.fix(size, declared=True) if isinstance(size, Symbolic) else size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return unobserved(self._entered, func, args, kwargs or {})

    def _entered(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            if op.namespace == "profiler":
                return op(*args, **kwargs)
            if op is aten.lift_fresh.default:
                return self._trace.inputs.constant(*args)
            self._check(op, kwargs)
            args, kwargs = mapped(self._trace.inputs.beneath_autograd, (args, kwargs))
            builder = self._trace.builder
            outer, builder.line = builder.line, builder.line or self._line()
            try:
                with changed(device=self._device(args, kwargs)):
                    return self._apply(op, args, kwargs)
            finally:
                builder.line = outer

    def _line(self) -> str:
        """The user's line, or in a backward pass that of the step which it differentiates."""
        step = torch._C._current_autograd_node()
        line = (step and self._lines.get(step._sequence_nr())) or user_line()
        self._lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        return line

    @staticmethod
    def _check(op: Any, kwargs: dict[str, Any]) -> None:
        if "c10d" in op.namespace:
            raise TraceError(
                f"{user_line()}: cannot compile {op}; communicate outside the function"
            )
        if (layout := kwargs.get("layout")) not in (None, torch.strided):
            raise TraceError(
                f"{user_line()}: oarlock.torch serves dense tensors, and this makes one that is "
                f"{layout}"
            )

    def _device(self, args: Any, kwargs: dict[str, Any]) -> str:
        """Of an operator's results: the one that it names, or else the GPU if it reads from it."""
        trace = self._trace
        if (named := kwargs.get("device")) is None:
            tensors = tensors_in((args, kwargs)) if trace.placement.gpu else ()
            places = (x._view.storage.device for x in tensors)
            return next((place for place in places if place != "cpu"), "cpu")
        device = torch.device(named)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
            if not trace.is_sealed:
                current = f"{trace.guards.constant(torch.cuda.current_device)}()"
                trace.guards.require(f"{current} == {device.index}", f"{device} is the current GPU")
        return trace.placement.admit(device, "the tensor that this makes")

    def _apply(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in self._special:
            return self._special[op](*args, **kwargs)
        if op in views.VIEWS:
            results_of(op, args, kwargs)
            result = views.VIEWS[op](args[0]._view, *mapped(ours, args[1:]), **kwargs)
            return mapped(Traced, result)
        if (
            op not in LOWERINGS
            and op not in DECOMPOSITIONS
            and op.has_kernel_for_dispatch_key(_COMPOSITE)
        ):
            with self:  # in inference mode, nothing above has taken it apart
                return op.decompose(*args, **kwargs)
        if op._schema.is_mutable:
            return self._mutation(op, args, kwargs)
        if op.is_view:
            return self._other_view(op, args, kwargs)
        return self._functional(op, args, kwargs)

    def _functional(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in _INDEXED:
            args = (args[0], self._positions(args[0], args[1]), *args[2:])
        results = results_of(op, args, kwargs)
        examples = None if results is NotImplemented else examples_in(results)
        for example in examples or ():
            if isinstance(example, Example) and example.dtype not in OURS:
                raise TraceError(f"{user_line()}: oarlock.torch does not support {example.dtype}")
        for route in (self._lowered, self._decomposed) if examples is not None else ():
            if (values := route(op, results, args, kwargs)) is None:
                continue
            pairs = list(zip(values, examples or ()))
            if len(values) == len(pairs) and all(_fits(*pair) for pair in pairs):
                return _like(
                    results, [None if x is None or y is None else _made(y, x) for y, x in pairs]
                )
        return self._in_pytorch(op, results, args, kwargs)

    def _lowered(self, op: Any, results: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op not in LOWERINGS:
            return None
        kinds = [x and OURS[x.dtype] for x in examples_in(results)]
        out = kinds[0] if isinstance(results, Example) else tuple(kinds)
        options = {name: x for name, x in kwargs.items() if name not in _PLACEMENT}
        result = LOWERINGS[op](out, *mapped(_argument, args), **mapped(_argument, options))
        if result is NotImplemented:
            return None
        return [None if x is None else x.value for x in leaves(result)]

    def _decomposed(self, op: Any, results: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op not in DECOMPOSITIONS:
            return None
        with self:
            result = DECOMPOSITIONS[op](*args, **kwargs)
        if result is NotImplemented:
            return None
        return [None if x is None else x._view.tensor.value for x in leaves(result)]

    def _in_pytorch(self, op: Any, results: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, call = self._trace, fallback.Fallback(op, args, kwargs)
        written = fallback.written_by(op, args, kwargs)
        operands, call.operands = call.operands, []
        if fallback.draws(op) or not (op._schema.returns or written):  # such as an assertion
            node = trace.draws.add(call, operands)
        else:
            node = call(*operands, numbers=tuple(call.numbers))
        trace.in_pytorch[op.name()] = None
        if op._schema.is_mutable and all(x.alias_info for x in op._schema.returns):
            made, count = None, len(op._schema.returns)
        else:
            made = self._results(node, op, results, args, kwargs)
            count = 0 if made is None else len(list(leaves(made)))
        for i, x in enumerate(written, count):
            value = x._view.tensor.value
            spec = {"shape": value.shape, "dtype": value.dtype, "device": x._view.storage.device}
            self._write(x, fallback.result_of(node, index=i, **spec))
        if made is None and op._schema.returns:
            return written[0] if count == 1 else tuple(written[:count])
        return made

    def _results(self, node: Value, op: Any, results: Any, args: Any, kwargs: Any) -> Any:
        """The results of a step in PyTorch. Where data decides their sizes, those are probed."""
        probes, shapes = self._trace.probes, None
        if results is NotImplemented:
            results = mapped(_example_or_number, probes.value(node)[()][0])
        elif (shapes := fallback.symbolic_shapes(op, args, kwargs)) is None:
            sizes = [x._view.tensor.shape for x in tensors_in((args, kwargs))]
            symbols = [n for n in leaves((sizes, args, kwargs)) if isinstance(ours(n), Symbolic)]
            if not symbols or self._trace.has_returned:  # a backward pass cannot probe
                for size in symbols:
                    self._fixed(size)
                shapes = [getattr(x, "shape", None) for x in examples_in(results)]
        made: list[Any] = []
        for i, x in enumerate(examples_in(results)):
            if isinstance(x, Example):
                label = f"a size of the result of {op} at {user_line()}"
                found = (fallback.size_of(node, index=i, axis=k) for k in range(len(x.shape)))
                shape = shapes[i] if shapes else tuple(probes.read(n, label, True) for n in found)
                spec = {"shape": shape, "dtype": OURS[x.dtype], "device": context.device}
                made.append(_made(fallback.result_of(node, index=i, **spec), x))
            elif isinstance(x, bool | int | float):
                dtype = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}[type(x)]
                value = fallback.result_of(node, index=i, shape=(), dtype=dtype, device="cpu")
                made.append(self._read(value))
            elif x is None:
                made.append(None)
            else:
                raise TraceError(
                    f"{user_line()}: cannot compile {op}, which gives a {type(x).__name__}"
                )
        return _like(results, made)

    def _other_view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        copying = _sibling(op, f"{op._schema.name.partition('::')[2]}_copy")
        if copying is None or len(op._schema.returns) != 1:
            raise TraceError(f"{user_line()}: cannot compile the view {op}")
        if op is aten._conj.default:
            copying = aten._conj_physical.default

        def compute() -> Value:
            return self._functional(copying, args, kwargs)._view.tensor.value

        return Traced(views.reinterpreted(args[0]._view, op.name(), compute))

    def _mutation(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, written = op._schema.name.partition("::")[2], fallback.written_by(op, args, kwargs)
        if op in DECOMPOSITIONS:
            with self:
                if (result := DECOMPOSITIONS[op](*args, **kwargs)) is not NotImplemented:
                    return result
        outs = {x.name for x in op._schema.arguments if x.is_out}
        functional = _sibling(op, name if outs else name.removesuffix("_"))
        if torch.Tag.inplace_view in op.tags:
            if functional not in views.VIEWS:
                raise TraceError(
                    f"{user_line()}: cannot compile {op}, which changes a tensor's memory"
                )
            return self._repoint(args[0], self._apply(functional, args, kwargs)._view)
        is_pure = functional is not None and not functional._schema.is_mutable
        if fallback.draws(op) or not is_pure or not (outs or len(written) == 1):
            return self._in_pytorch(op, NotImplemented, args, kwargs)
        if not outs and functional not in _INDEXED:
            results_of(op, args, kwargs)  # refuses a result that does not fit
        options = {key: x for key, x in kwargs.items() if key not in outs}
        for target, result in zip(written, leaves(self._apply(functional, args, options))):
            if outs and not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(f"result type {result.dtype} can't be cast to {target.dtype}")
            if outs and target.shape != result.shape:
                self._resize(target, result.shape)
            self._write(target, result._view.tensor.value)
        return written[0] if len(written) == 1 else tuple(written)

    def _write(self, x: Traced, value: Value) -> None:
        view = x._view
        if view.storage.read_only is not None:
            raise TraceError(
                f"{user_line()}: cannot compile a write to {view.storage.read_only}; clone() it"
            )
        self._trace.inputs.note_write(view.storage)
        with changed(device=view.storage.device):
            assign(view.tensor, cast(transferred(value, context.device), view.tensor.dtype))

    def _repoint(self, x: Traced, view: View) -> Traced:
        if self._trace.inputs.is_input(x):
            raise TraceError(
                f"{user_line()}: cannot compile a change to the shape of a tensor that was made "
                "outside the function; use the form without an underscore"
            )
        repoint(x, view)
        return x

    def _resize(self, x: Traced, size: Any, **options: Any) -> Traced:
        shape, old = tuple(map(ours, size)), x._view.tensor
        if old.shape == shape:
            return x
        if 0 not in old.shape:
            raise TraceError(f"{user_line()}: cannot compile resize_ of a tensor that has elements")
        return self._repoint(x, _placed(broadcasted(number(0, old.dtype), shape)))

    def _copy(self, x: Traced, source: Any, non_blocking: bool = False) -> Traced:
        results_of(aten.copy_.default, (x, source), {})
        if not isinstance(source, Traced) or (source.is_complex() and not x.is_complex()):
            return self._in_pytorch(aten.copy_.default, NotImplemented, (x, source), {})  # type: ignore[no-any-return]
        self._write(x, source._view.tensor.value)
        return x

    def _empty_strided(self, size: Any, stride: Any, dtype: Any = None, **options: Any) -> Traced:
        zero = number(0, OURS[dtype or torch.get_default_dtype()])
        return Traced(_placed(broadcasted(zero, tuple(map(ours, size))), tuple(map(ours, stride))))

    def _new_empty_strided(
        self, x: Traced, size: Any, stride: Any, dtype: Any = None, **options: Any
    ) -> Any:
        return self._empty_strided(size, stride, dtype or x.dtype)

    def _read(self, value: Value) -> Any:
        node = self._trace.builder.node(value)
        if node.dtype in dtypes.COMPLEX:
            raise TraceError(f"{user_line()}: cannot compile item() of a complex tensor")
        label, is_flag = f"the value read at {user_line()}", node.dtype == dtypes.bool_
        symbol = self._trace.probes.read(converted(node, dtypes.int64) if is_flag else node, label)
        return symbol != 0 if is_flag else theirs(symbol)

    def _item(self, x: Traced) -> Any:
        if x.numel() != 1:
            raise RuntimeError(f"a Tensor with {x.numel()} elements cannot be converted to Scalar")
        return self._read(reshaped(x._view.tensor.value, ()))

    def _equal(self, a: Traced, b: Traced) -> bool:
        with self:
            return a.shape == b.shape and bool(torch.eq(a, b).all())

    def _true_positions(self, mask: Traced) -> list[Traced]:
        """A vector of indices for each axis."""
        shape, flat = mask._view.tensor.shape, (mask._view.tensor != 0).reshape(-1).value
        total = reduce(converted(flat, dtypes.int64), op="add", axes=(0,))
        count = self._trace.probes.read(total, f"the count of true elements at {user_line()}", True)
        places = Traced(fresh(nonzero(flat, size=count)))
        if len(shape) == 1:
            return [places]
        steps = layouts.dense(shape)
        with self:
            return [places // theirs(step or 1) % theirs(n or 1) for n, step in zip(shape, steps)]

    def _positions(self, x: Traced, indices: Any) -> list[Any]:
        """The indices, with each mask as the positions of its true elements."""
        found: list[Any] = []
        for index in indices:
            if index is None or index.dtype not in (torch.bool, torch.uint8):
                found.append(index)
            elif index.shape == x.shape[len(found) : len(found) + index.dim()]:
                found += self._true_positions(index)
            else:
                raise IndexError(
                    f"The shape of the mask {list(index.shape)} does not match the shape of the "
                    f"indexed tensor {list(x.shape)} at index {len(found)}"
                )
        return found

    def _nonzero(self, x: Traced) -> Any:
        columns = self._true_positions(x if x.dim() else Traced(views.unsqueeze(x._view, 0)))
        with self:
            return torch.stack(columns).t()[:, : x.dim()].clone()

    def _masked_select(self, x: Traced, mask: Traced) -> Any:
        if mask.dtype != torch.bool:
            raise RuntimeError("masked_select: expected BoolTensor for mask")
        with self:
            x, mask = torch.broadcast_tensors(x, mask)
            return x.reshape(-1)[mask.reshape(-1)]


def _fits(value: Value, example: Any) -> bool:
    """Whether a route gave what PyTorch would. If not, the next one is taken."""
    if value is None or example is None:
        return True
    shape = tuple(map(hint, value.shape))  # a result that goes unused is empty only on the CPU
    return shape in (example.shape, (0,)) and value.dtype == OURS[example.dtype]


def _example_or_number(x: Any) -> Any:
    return example_of(x.contiguous()) if isinstance(x, torch.Tensor) else x
