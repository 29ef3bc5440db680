"""Writes, as C, all that Python does around a compiled call: guards, plans and their steps.

`run` tries each trace in turn. A trace binds its symbols, tests its guards, and runs its program,
which takes the first of its plans that suits the call. `c/runtime.h` has the types.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu import image as abi
from oarlock.backends.cpu.image import Check, Image
from oarlock.backends.cpu.libraries import FAILURES
from oarlock.compiler.passes.partition import Count
from oarlock.exporting.expressions import Body, is_whole, listed, string
from oarlock.exporting.planning import Plan, Planned, Program, Scalar, Segment
from oarlock.exporting.recording import Input
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.ir.origin import TraceError
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Scope, expression_of

DATA_FILE = "data.bin"
_ALIGNMENT = 64
_PLAN = "oarlock_context *context, Number *s, const void *const *in, oarlock_tensor *out"
_CALL = "oarlock_context *context, const oarlock_tensor *inputs, oarlock_tensor *outputs"
_PRELUDE = f"""#include "runtime.h"
#include "numbers.h"
__asm__(".pushsection .rodata\\n.balign {_ALIGNMENT}\\n.globl model_data\\n.hidden model_data\\n"
        "model_data:\\n.incbin \\"{DATA_FILE}\\"\\n.popsection");
extern const char model_data[] __attribute__((visibility("hidden")));
"""


def _code(dtype: Any) -> str:
    return f"OARLOCK_{str(dtype).upper()}"


def _element(dtype: DType) -> str:
    names = {dtypes.bool_: "_Bool", dtypes.float32: "float", dtypes.float64: "double"}
    if dtype in dtypes.HALF:
        raise TraceError(f"cannot export the item() of a {dtype} tensor; convert it to float32")
    return names.get(dtype, f"{dtype}_t")


class Source:
    """`weights` gives the position in the file of each weight, by the id of its tensor."""

    def __init__(self, traces: Sequence[Planned], weights: Mapping[int, int]) -> None:
        self.objects: dict[str, bytes] = {}
        self.routines: set[str] = set()
        self.data = bytearray()
        self.block_count = 0
        self._weights, self._offsets = weights, dict[bytes, int]()
        self._parts: list[str] = []
        names = list(map(self._trace, traces))
        lines = [f"oarlock_status status = {names[0]}(context, inputs, outputs);"]
        for name in names[1:]:
            lines += [
                "if (status != OARLOCK_BROKEN_GUARD) return status;",
                f"status = {name}(context, inputs, outputs);",
            ]
        if names[1:]:  # the example's trace gives the reason
            lines.append(
                f"if (status == OARLOCK_BROKEN_GUARD) return {names[0]}(context, inputs, outputs);"
            )
        self.entry = self._function("oarlock_status", _CALL, [*lines, "return status;"])

    def text(self, inputs: Sequence[Input], fields: Mapping[str, Any]) -> str:
        """The whole file. `fields` are those of the `Model` that the traces do not decide."""
        specs = (
            listed([string(x.name), _code(x.dtype), len(x.example), listed(shape)])
            for x in inputs
            for shape in [[-1 if i in x.dynamic else n for i, n in enumerate(x.example)]]
        )
        own = {"inputs": f"(const Input[]){listed(specs)}", "input_count": len(inputs)}
        own |= {"block_count": self.block_count, "run": self.entry}
        model = "".join(f"    .{name} = {value},\n" for name, value in {**own, **fields}.items())
        kernels = "".join(f"void {name}(void);\n" for name in self.objects)
        return "\n".join([_PRELUDE, kernels, *self._parts, f"const Model model = {{\n{model}}};\n"])

    def _function(self, result: str, parameters: str, lines: Iterable[str]) -> str:
        name, body = f"function_{len(self._parts)}", "".join(f"    {x}\n" for x in lines)
        self._parts.append(f"static {result} {name}({parameters}) {{\n{body}}}\n")
        return name

    def _stored(self, array: Any) -> str:
        """The address of a constant."""
        if (content := np.asarray(array).tobytes()) not in self._offsets:
            self._offsets[content] = len(self.data)
            self.data += content + bytes(-len(content) % _ALIGNMENT)
        return f"model_data + {self._offsets[content]}"

    def _trace(self, planned: Planned) -> str:
        recording, body = planned.recording, Body()
        scope = recording.scope
        body.add(f"Number s[{len(scope.symbols) + 1}] = {{0}};")
        places = {x.node: f"inputs[{i}].data" for i, x in enumerate(recording.inputs)}
        for x in recording.weights:
            places[x.node] = f"context->weights[{self._weights[id(x.tensor)]}]"
        known = {size.symbol for *_, size in recording.axes()}
        for i, axis, size in recording.axes():
            body.add(f"s[{size.symbol}].integer = inputs[{i}].shape[{axis}];")
        # What else the trace took for a symbol, such as a learning rate, stays as it is now.
        probed = {i for probe in recording.probes for i in probe.symbols}
        for i, symbol in enumerate(scope.symbols):
            if symbol.hint is not None and i not in known | probed:
                body.add(f"{_symbol(scope, i)} = {body.value(symbol.hint)};")
                known.add(i)

        def run(program: Program, count: int, into: str) -> None:
            given = f"(const void *[]){listed(places[x] for x in program.inputs)}"
            name = self._program(program, scope, known)
            body.add(
                f"oarlock_tensor {into}[{count + 1}];", f"TRY({name}(context, s, {given}, {into}));"
            )

        pending = dict(scope.guards)
        _require(body, scope, pending, known)
        for i, (probe, program) in enumerate(zip(recording.probes, planned.probes)):
            run(program, len(probe.nodes), f"probe{i}")
            for j, (number, node) in enumerate(zip(probe.symbols, probe.nodes)):
                _read(body, scope, number, node.dtype, f"probe{i}[{j}].data")
            known.update(probe.symbols)
            _require(body, scope, pending, known)
        assert not pending
        written, count = [x for x in recording.weights if x.new is not None], len(recording.outputs)
        run(planned.main, count + len(written), "made")
        for i, x in enumerate(written, count):
            body.add(f"memcpy({places[x.node]}, made[{i}].data, bytes_of(&made[{i}]));")
        body.add(f"for (int i = 0; i < {count}; i++) outputs[i] = made[i];", "return OARLOCK_OK;")
        return self._function("oarlock_status", _CALL, body.lines)

    def _program(self, program: Program, scope: Scope, known: set[int]) -> str:
        """It takes the plans for the fewest threads that are no fewer than the context's."""
        lines = []
        for plans in program.plans:
            images = [self._images(plan) for plan in plans]
            names = [self._plan(*pair, scope, known) for pair in zip(plans, images)]
            is_last = plans is program.plans[-1]
            lines.append("{" if is_last else f"if (context->threads <= {plans[0].threads}) {{")
            lines.append("    int best = WASTEFUL, chosen = 0, found;")
            for i, (plan, own) in enumerate(zip(plans, images) if plans[1:] else ()):
                judge = self._judge(plan, own, known)
                lines.append(
                    f"    if (best != SUITED && (found = {judge}(context, s)) <= best) "
                    f"best = found, chosen = {i};"
                )
            for i, name in enumerate(names):
                condition = f"if (chosen == {i}) " * (name is not names[-1])
                lines.append(f"    {condition}return {name}(context, s, in, out);")
            lines.append("}")
        return self._function("oarlock_status", _PLAN, lines)

    def _images(self, plan: Plan) -> dict[int, str]:
        """The name of each segment's image, by its position among the steps."""
        segments = ((i, x) for i, x in enumerate(plan.steps) if isinstance(x, Segment))
        return {i: self._image(x.image, x.lines, plan.threads > 1) for i, x in segments}

    def _image(self, image: Image, lines: Sequence[Any], is_threaded: bool) -> str:
        count = len(image.objects)
        self.objects.update(zip(image.functions, image.objects))
        self.routines.update(routines := image.functions[count:])
        code = [*image.functions[:count], *(f"(void (*)(void))routine_{x}" for x in routines)]
        results = (listed([_code(x.dtype), len(x.shape), listed(x.shape)]) for x in image.results)
        checks = (_check(x, lines) for x in image.checks)
        places = image.places
        fields = [
            f"(const int64_t *)({self._stored(image.table)})",
            f"(void (*const[])(void)){listed(code)}",
            int(is_threaded),
            *(places.workers, places.arena_bytes, places.is_wasteful, places.is_unsuited),
            len(image.results),
            f"(const Result[]){listed(results)}",
            f"(const Check[]){listed(checks)}",
        ]
        name = f"image_{len(self._parts)}"
        self._parts.append(f"static const Image {name} = {listed(fields)};\n")
        return name

    def _judge(self, plan: Plan, images: Mapping[int, str], known: set[int]) -> str:
        body = Body()
        for size in plan.excess:
            if symbols_in(size) <= known:
                body.add(f"if ({body.value(size)} > 0 || fault) return WASTEFUL;")
        body.add("int worst = SUITED, found;")
        for i, name in images.items():
            step = plan.steps[i]
            if isinstance(step, Segment) and known.issuperset(step.image.symbols):
                found = f"verdict(context, &{name}, {_sizes(step.image)})"
                body.add(f"if ((found = {found}) > worst) worst = found;")
        return self._function(
            "int", "oarlock_context *context, Number *s", [*body.lines, "return worst;"]
        )

    def _plan(self, plan: Plan, images: Mapping[int, str], scope: Scope, known: set[int]) -> str:
        body, block, known, pending = Body(), 0, set(known), dict(scope.checks)
        places = {x: f"in[{i}]" for i, x in enumerate(plan.inputs)}

        def place(x: Node) -> str:
            return places[x] if x.data is None else f"({self._stored(x.data)})"

        for i, step in enumerate(plan.steps):
            if isinstance(step, Count):
                _read(body, scope, step.size.symbol, step.node.dtype, place(step.node))
                known.add(step.size.symbol)
                _require(body, scope, pending, known)
                continue
            outputs = step.outputs if isinstance(step, Segment) else [step.node]
            body.add(f"oarlock_tensor step{i}[{len(outputs) + 1}];")
            if isinstance(step, Scalar):
                _make_scalar(body, step, f"step{i}[0]", f"context->results[{block}]")
            else:
                operands = [*map(place, step.inputs), *map(self._stored, step.image.constants)]
                buffers = [0, *(f"(void *)({x})" for x in operands), *[0] * len(outputs)]
                given = f"{_sizes(step.image)}, (void *[]){listed(buffers)}, {len(operands)}"
                body.add(f"TRY(run_image(context, &{images[i]}, {given}, step{i}, {block}));")
            places |= {x: f"step{i}[{j}].data" for j, x in enumerate(outputs)}
            block += len(outputs)
        self.block_count = max(self.block_count, block)
        body.add(*(f"out[{k}] = step{i}[{j}];" for k, (i, j) in enumerate(plan.outputs)))
        return self._function("oarlock_status", _PLAN, [*body.lines, "return OARLOCK_OK;"])


def _check(check: Check, lines: Sequence[Any]) -> str:
    where = f", at {lines[check.line]}" if check.line >= 0 else ""
    failure = string(str(FAILURES[check.operator]())) if check.operator in FAILURES else "NULL"
    return listed([string(f"{check.operator}: "), string(where), check.size, failure])


def _sizes(image: Image) -> str:
    symbols = (f"s[{i}].integer" for i in image.symbols)
    return f"(int64_t[]){listed([*[0] * abi.FIRST_SYMBOL, *symbols])}"


def _symbol(scope: Scope, number: int) -> str:
    return f"s[{number}].{'real' if scope.symbols[number].kind == 'number' else 'integer'}"


def _read(body: Body, scope: Scope, number: int, dtype: DType, address: str) -> None:
    value = f"*(const {_element(dtype)} *){address}"
    if dtype == dtypes.uint64:
        body.add(f"if ({value} > INT64_MAX) return bad_arithmetic();")
    body.add(f"{_symbol(scope, number)} = {value};")


def _require(body: Body, scope: Scope, pending: dict[Expression, str], known: set[int]) -> None:
    """Test, and take out of `pending`, the conditions whose symbols are all known."""
    for condition in [x for x in pending if x.symbols <= known]:
        holds, symbols = body.value(condition), sorted(condition.symbols)
        claim = f"the export needs {scope.describe(condition)}, because of {pending.pop(condition)}"
        shown = ", and ".join(["%s is %.17g"] * len(symbols))
        values = (f"{string(scope.symbols[i].label)}, (double){_symbol(scope, i)}" for i in symbols)
        arguments = ", ".join([f'"%s, but {shown}"', string(claim), *values])
        body.add(f"if (!{holds} || fault) return fail(OARLOCK_BROKEN_GUARD, {arguments});")


def _make_scalar(body: Body, step: Scalar, tensor: str, block: str) -> None:
    value, element = body.value(step.value), _element(step.dtype)
    if step.dtype in dtypes.INTEGER:
        limits, wide = np.iinfo(step.dtype), is_whole(expression_of(step.value))
        low, high = max(limits.min, 1 - 2**63), min(limits.max, 2**63 - 1)
        inside = f"{value} >= {low} && {value} <= {high}"
        body.add(
            f"fault |= !({inside if wide else f'{value} > {low} - 1.0 && {value} < {high} + 1.0'});"
        )
    body.add(
        "if (fault) return bad_arithmetic();",
        f"TRY(reserve(&{block}, sizeof({element})));",
        f"*({element} *){block}.data = {value};",
        f"{tensor} = (oarlock_tensor){{{block}.data, {_code(step.dtype)}}};",
    )
