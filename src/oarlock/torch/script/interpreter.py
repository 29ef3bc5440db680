"""Walks a TorchScript graph: control flow, calls, objects and errors."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from oarlock.ir.origin import TraceError
from oarlock.torch.script import operators, tensors, values
from oarlock.torch.script.sizes import Sizes
from oarlock.torch.script.state import Attributes, State
from oarlock.torch.script.values import Future, Instance, from_script, to_script, untraced

_Frame = dict[int, Any]  # by the number of the graph's value

_FAILED = "The following operation failed in the TorchScript interpreter."
# PyTorch's interpreter reports each of these as a RuntimeError.
_ERRORS = (
    RuntimeError, IndexError, KeyError, ValueError, TypeError, ZeroDivisionError, OverflowError,
    AssertionError, torch.linalg.LinAlgError,
)  # fmt: skip


def interpret(
    callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any], attributes: Attributes
) -> Any:
    """Calls a `torch.ScriptMethod` or a `torch.jit.ScriptFunction`, one operator at a time.

    The attributes of modules are read and written through `attributes`.
    """
    if isinstance(callee, torch.ScriptMethod):
        args = (callee.owner, *args)
    graph = _graph_of(callee)
    inputs = _bind(callee.schema, args, kwargs)
    interpreter = _Interpreter(attributes)
    try:
        return from_script(interpreter.call(graph, inputs))
    finally:
        interpreter.finish()


def _graph_of(callee: Any) -> Any:
    try:
        with untraced():  # inlining compares constant tensors
            return callee.inlined_graph
    except RuntimeError as error:
        raise TraceError(
            f"the method '{callee.name}' is written in C++, so what it does can't be followed"
        ) from error


def _method_graph(class_type: Any, name: str, count: int) -> Any:
    """A class's methods are not exposed to Python, but a call of one can be inlined."""
    graph: Any = torch.Graph()
    inputs = [graph.addInput() for _ in range(count)]
    inputs[0].setType(class_type)
    call = graph.insertNode(graph.create("prim::CallMethod", inputs, 1).s_("name", name))
    graph.registerOutput(call.output())
    return _inlined(graph)


def _inlined(graph: Any) -> Any:
    with untraced():
        torch._C._jit_pass_inline(graph)
    return graph


def _bind(schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    def refusal(reason: str) -> RuntimeError:
        return RuntimeError(f"{schema.name}() {reason} Declaration: {schema}")

    parameters = schema.arguments
    if len(args) > len(parameters):
        raise refusal(f"expected at most {len(parameters)} argument(s) but received {len(args)}.")
    given = {parameter.name for parameter in parameters[len(args) :]}
    if unknown := kwargs.keys() - given:
        raise refusal(f"got an unknown or repeated keyword argument '{min(unknown)}'.")
    inputs = []
    for position, parameter in enumerate(parameters):
        if position < len(args):
            value = args[position]
        elif parameter.name in kwargs:
            value = kwargs[parameter.name]
        elif parameter.has_default_value():
            value = parameter.default_value
        else:
            raise refusal(f"is missing value for argument '{parameter.name}'.")
        if parameter.N and isinstance(value, values.INTS + values.FLOATS):
            value = [value] * parameter.N
        try:
            inputs.append(to_script(value, parameter.type))
        except TypeError as error:
            raise refusal(f"argument '{parameter.name}': {error}") from None
    return inputs


class _Interpreter:
    def __init__(self, attributes: Attributes) -> None:
        self._state = State(attributes)
        self._sizes = Sizes()
        self._entered: list[Any] = []  # the context managers of the open `with` blocks
        self._located: BaseException | None = None  # the error that already names its line

    def call(self, graph: Any, inputs: Sequence[Any]) -> Any:
        outputs = self._run_block(graph, inputs, {})
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def finish(self) -> None:
        while self._entered:
            self._exit(None, [])
        self._state.store()

    def _run_block(self, block: Any, inputs: Sequence[Any], frame: _Frame) -> list[Any]:
        for value, given in zip(block.inputs(), inputs, strict=True):
            frame[value.unique()] = given
        for node in block.nodes():
            args = [frame[value.unique()] for value in node.inputs()]
            try:
                results = self._run_node(node, args, frame)
            except Exception as error:
                if error is self._located:
                    raise
                self._located = _locate(error, node)
                if self._located is error:
                    raise
                raise self._located from error
            for value, result in zip(node.outputs(), results):
                frame[value.unique()] = result
        return [frame[value.unique()] for value in block.outputs()]

    def _run_node(self, node: Any, args: list[Any], frame: _Frame) -> Sequence[Any]:
        kind = node.kind()
        if kind == "prim::If":
            then, otherwise = node.blocks()
            return self._run_block(then if args[0] else otherwise, (), frame)
        if kind == "prim::Loop":
            (body,) = node.blocks()
            limit, goes_on, *carried = args
            for trip in range(int(limit)):
                if not goes_on:
                    break
                goes_on, *carried = self._run_block(body, (trip, *carried), frame)
            return carried
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            if len(args[0]) != node.outputsSize():
                raise ValueError(
                    f"Expected {node.outputsSize()} elements in a list but found {len(args[0])}"
                )
            return list(args[0])
        if rule := _RULES.get(kind):
            result = rule(self, node, args)
        else:
            result = self._sizes.call(operators.resolve(kind, node.schema()), args)
        return result if node.outputsSize() > 1 else (result,)

    def _constant(self, node: Any, args: list[Any]) -> Any:
        output = node.output()
        if not output.uses():  # such as a function whose calls were inlined
            return None
        try:
            value = output.toIValue()
        except RuntimeError as error:
            raise TraceError(f"this constant has no value in Python: {error}") from error
        if isinstance(value, torch.Tensor):
            with untraced():
                if value.dim() == 0 and value.dtype == torch.int64 and value.is_cpu:
                    self._sizes.remember(value, value.item())
            return value
        return value if isinstance(value, int | float | str) else to_script(value, output.type())

    def _get_attribute(self, node: Any, args: list[Any]) -> Any:
        (owner,), name, declared = args, node.s("name"), node.output().type()
        if isinstance(owner, Instance):
            return values.coerce(owner.fields[name], declared.kind())
        return self._state.get(owner, name, declared)

    def _set_attribute(self, node: Any, args: list[Any]) -> None:
        owner, value = args
        if isinstance(owner, Instance):
            owner.fields[node.s("name")] = value
        else:
            self._state.set(owner, node.s("name"), node.inputsAt(1).type(), value)

    def _submodule(self, node: Any, args: list[Any]) -> Any:
        container, key = args[0], values.concrete(args[1])
        if isinstance(key, int) and key < 0:
            key += len(torch._C.ModuleDict(container).items())
        if not container.hasattr(str(key)):
            raise KeyError(key)
        return self._state.get(container, str(key), node.output().type())

    def _call_method(self, name: str, args: Sequence[Any]) -> Any:
        owner = args[0]
        if isinstance(owner, Instance):
            return self.call(_method_graph(owner.type, name, len(args)), args)
        return self.call(_graph_of(owner._get_method(name)), args)

    def _enter(self, node: Any, args: list[Any]) -> Any:
        name = node.inputsAt(0).type().annotation_str
        if name.startswith("__torch__.torch.") and name.endswith(".autocast"):
            raise TraceError("autocast inside TorchScript is not supported: enter it in Python")
        result = self._call_method("__enter__", args)
        self._entered.append(args[0])
        return result

    def _exit(self, node: Any, args: list[Any]) -> Any:
        return self._call_method("__exit__", (self._entered.pop(), None, None, None))

    def _awaitable(self, node: Any, args: list[Any]) -> Future:
        graph = _inlined(node.g("Subgraph").copy())
        return Future(functools.cache(lambda: self.call(graph, args)))

    def _fork(self, node: Any, args: list[Any]) -> Future:
        future = self._awaitable(node, args)
        future.wait()
        return future

    def _call_python(self, node: Any, args: list[Any]) -> Any:
        sources = {"c": iter(node.scalar_args()), "d": map(from_script, args)}
        self._state.store()
        result = node.pyobj()(*(next(sources[letter]) for letter in node.cconv()))
        self._state.reload()
        if any(isinstance(leaf, torch.Tensor) and leaf.dim() == 0 for leaf in values.leaves(args)):
            self._sizes.forget()
        return to_script(result, node.output().type())

    def _raise(self, node: Any, args: list[Any]) -> None:
        name = args[1] if len(args) > 1 and args[1] else "RuntimeError"
        self._located = torch.jit.Error(f"{_FAILED}\n{_source(node)}\n{name}: {args[0]}")
        raise self._located


_RULES: dict[str, Callable[[_Interpreter, Any, list[Any]], Any]] = {
    "prim::Constant": _Interpreter._constant,
    "prim::GetAttr": _Interpreter._get_attribute,
    "prim::SetAttr": _Interpreter._set_attribute,
    "prim::ModuleContainerIndex": _Interpreter._submodule,
    "prim::CreateObject": lambda _, node, args: Instance(node.output().type()),
    "prim::CallMethod": lambda self, node, args: self._call_method(node.s("name"), args),
    "prim::PythonOp": _Interpreter._call_python,
    "prim::Enter": _Interpreter._enter,
    "prim::Exit": _Interpreter._exit,
    "prim::fork": _Interpreter._fork,
    "prim::awaitable": _Interpreter._awaitable,
    "prim::awaitable_nowait": lambda _, node, args: Future(lambda: args[0]),
    "prim::RaiseException": _Interpreter._raise,
    "prim::ListConstruct": lambda _, node, args: args,
    "prim::TupleConstruct": lambda _, node, args: values.make_tuple(args, node.output().type()),
    "prim::TupleSlice": lambda _, node, args: args[0][node.i("beg") : node.i("end")],
    "prim::DictConstruct": lambda _, node, args: dict(zip(values.concrete(args[::2]), args[1::2])),
    "prim::ConstantChunk": lambda _, node, args: args[0].chunk(node.i("chunks"), node.i("dim")),
    "prim::isinstance": lambda _, node, args: values.is_instance(
        args[0], node.input().type(), node.tys("types")
    ),
    "aten::tensor": lambda _, node, args: tensors.new_tensor(node.inputsAt(0).type(), *args),
    "aten::as_tensor": lambda _, node, args: tensors.new_tensor(node.inputsAt(0).type(), *args),
}


def _source(node: Any) -> str:
    return str(node.sourceRange()).rstrip() or f"  at {node.kind()}, which has no source line"


def _locate(error: Exception, node: Any) -> Exception:
    """The error as PyTorch's interpreter would raise it, with the node's line."""
    if type(error) is TraceError:
        return TraceError(f"{error}\nIn TorchScript:\n{_source(node)}")
    if type(error) in _ERRORS:
        return RuntimeError(f"{_FAILED}\n{_source(node)}\n{type(error).__name__}: {error}")
    error.add_note(f"In TorchScript:\n{_source(node)}")
    return error
