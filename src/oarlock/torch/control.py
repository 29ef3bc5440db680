"""PyTorch's `cond`, `while_loop` and `scan`, as our loops and branches.

Each is an `autograd.Function` whose backward pass is another one, and so on to any order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from oarlock.control import rules
from oarlock.ir.calls import holding
from oarlock.ir.graph import Builder, Graph
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import add
from oarlock.torch.bodies import Body, Captures, leaf_like, node_in
from oarlock.torch.inputs import Inputs, untraced
from oarlock.torch.probes import Probes
from oarlock.torch.symbols import hint
from oarlock.torch.tensors import Traced, fresh


class _Loop(NamedTuple):
    builder: Builder
    body: Body
    carries: int
    sliced: int
    length: Size
    reverse: bool = False

    def __call__(self, *operands: Any) -> Sequence[Any]:
        """The body also stacks its carries, which are dropped again if no derivative reads them."""
        leaves, outputs = self.body
        keeping = self._replace(body=Body(leaves, [*outputs, *leaves[: self.carries]]))
        return _Scan.apply(keeping, *operands)[: len(outputs)]  # type: ignore[no-any-return]


def _results(nodes: Sequence[Any]) -> tuple[Traced, ...]:
    return tuple(Traced(fresh(node)) for node in nodes)


def _present(tensors: Sequence[Any]) -> list[Any]:
    return [x for x in tensors if x is not None]


def _or_zeros(x: Any, like: Any) -> Any:
    return torch.zeros_like(like) if x is None else x


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: _Loop, *operands: Any) -> Any:
        params = {name: getattr(loop, name) for name in ("carries", "sliced", "length", "reverse")}
        params |= holding([loop.body.graph(loop.builder)]) | {"history": False}
        results = _results(rules.scan(*(node_in(loop.builder, x) for x in operands), **params))
        ctx.loop = loop
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*results[len(results) - loop.carries :], *operands[loop.carries :])
        return results

    @staticmethod
    def backward(ctx: Any, *g: Any) -> Any:
        (builder, body, count, sliced, length, reverse), saved = ctx.loop, ctx.saved_tensors
        creates, varying = torch.is_grad_enabled(), count + sliced
        seeds = [
            None if x is None else leaf_like(builder, y, creates) for x, y in zip(g, body.outputs)
        ]
        while True:  # until every carry that gets a cotangent also takes one
            found = body.gradients(seeds)
            if not (more := [i for i in range(count) if seeds[i] is None and found[i] is not None]):
                break
            for i in more:
                seeds[i] = leaf_like(builder, body.outputs[i], creates)
        carried = [i for i in range(count) if seeds[i] is not None]
        rows = [i for i in range(count, varying) if found[i] is not None]
        summed = [i for i in range(varying, len(found)) if found[i] is not None]
        wide = [torch.promote_types(saved[i].dtype, torch.float32) for i in summed]
        zeros = [torch.zeros_like(saved[i], dtype=dtype) for i, dtype in zip(summed, wide)]
        sums = [leaf_like(builder, x, creates) for x in zeros]
        leaves = [*_present(seeds[:count]), *sums, *_present(seeds[count:]), *body.leaves]
        outputs = [_or_zeros(found[i], body.leaves[i]) for i in carried]
        outputs += [*(x + found[i] for x, i in zip(sums, summed)), *(found[i] for i in rows)]
        first = [saved[i].new_zeros(saved[i].shape[1:]) if g[i] is None else g[i] for i in carried]
        stacks = _present(g[count:])
        counts = len(first) + len(sums), len(stacks) + varying
        gradients: list[Any] = [None] * len(saved)
        if outputs:
            loop = _Loop(builder, Body(leaves, outputs), *counts, length, not reverse)
            for i, x in zip([*carried, *summed, *rows], loop(*first, *zeros, *stacks, *saved)):
                gradients[i] = x.to(saved[i].dtype)
        return None, *gradients


class _Cond(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, builder: Builder, bodies: Sequence[Body], *operands: Any) -> Any:
        ctx.builder, ctx.bodies = builder, bodies
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        params = holding([x.graph(builder) for x in bodies]) | {"carries": 0, "sliced": 0}
        return _results(rules.cond(*(node_in(builder, x) for x in operands), **params))

    @staticmethod
    def backward(ctx: Any, *g: Any) -> Any:
        builder, leaves = ctx.builder, ctx.bodies[0].leaves
        seeds = [None if x is None else leaf_like(builder, x, torch.is_grad_enabled()) for x in g]
        found = [body.gradients(seeds) for body in ctx.bodies]
        marks = [a is not None or b is not None for a, b in zip(*found)]
        bodies = [
            Body(
                [*leaves, *_present(seeds)],
                [_or_zeros(*x) for x in compress(zip(own, leaves), marks)],
            )
            for own in found
        ]
        made = iter(
            _Cond.apply(builder, bodies, *ctx.saved_tensors, *_present(g)) if any(marks) else ()
        )
        return None, None, *(next(made) if mark else None for mark in marks)


class _Uncounted(torch.autograd.Function):
    """The results of a while loop in another body, where no size can be its count of steps."""

    @staticmethod
    def forward(ctx: Any, nodes: Sequence[Any], *operands: Any) -> Any:
        ctx.line = user_line()
        return _results(nodes)

    @staticmethod
    def backward(ctx: Any, *g: Any) -> Any:
        raise TraceError(
            f"{ctx.line}: cannot differentiate PyTorch's while_loop inside another loop or a "
            "branch; use a scan of as many steps as it may take, with a cond in it"
        )


class Control:
    def __init__(self, builder: Builder, inputs: Inputs, probes: Probes) -> None:
        self._builder, self._inputs, self._probes = builder, inputs, probes

    def call(self, original: Any, wrapper: Any, args: Any, kwargs: Any = None) -> Any:
        """In place of `_hop_compile_and_call`, by which each of them would start Dynamo."""
        ours: dict[str, Callable[..., Any]] = {
            "_cond_op_wrapper": self._cond,
            "_while_loop_op_wrapper": self._while_loop,
            "run_flattened_scan": self._scan,
        }
        if wrapper.__name__ not in ours:
            raise TraceError(
                f"{user_line()}: of PyTorch's higher-order operators, oarlock.torch compiles "
                "cond, while_loop and scan"
            )
        return ours[wrapper.__name__](*args)

    @contextmanager
    def _body(self) -> Iterator[Captures]:
        self._inputs.bodies.append(captures := Captures(self._builder))
        try:
            yield captures
        finally:
            self._inputs.bodies.pop()

    def _tensors(self, things: Sequence[Any]) -> list[Any]:
        found = (x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in things)
        return list(map(self._inputs.stand_in, found))

    def _test(self, flag: Any) -> Any:
        return self._tensors([flag])[0].reshape(()).bool()

    def _carries(self, given: Sequence[Any]) -> list[Traced]:
        """One may come to require grad in a later step."""
        return [leaf_like(self._builder, x, torch.is_grad_enabled()) for x in given]

    def _next(self, name: str, carries: Sequence[Any], made: Any) -> list[Any]:
        new = self._tensors(pytree.tree_leaves(made))
        _require_alike(name, "carry", carries, new, ("before a step", "after it"))
        return new

    def _cond(self, pred: Any, true_fn: Any, false_fn: Any, operands: Any) -> Any:
        if not isinstance(pred, torch.Tensor):
            return (true_fn if pred else false_fn)(*operands)
        test = self._test(pred)
        with self._body() as captures:
            trees = [pytree.tree_flatten(fn(*operands)) for fn in (true_fn, false_fn)]
            made = [self._tensors(_present(leaves)) for leaves, _ in trees]
        (leaves, structure), gaps = trees[0], [[x is None for x in xs] for xs, _ in trees]
        if structure != trees[1][1] or gaps[0] != gaps[1]:
            raise RuntimeError(
                f"cond: the branches' results are nested differently (at {user_line()})"
            )
        _require_alike("cond", "result", made[0], made[1], ("from true_fn", "from false_fn"))
        given = [leaf_like(self._builder, test, False), *captures.leaves]
        bodies = [Body(given, outputs) for outputs in made]
        results = iter(_Cond.apply(self._builder, bodies, test, *captures.tensors))
        return pytree.tree_unflatten(
            [None if x is None else next(results) for x in leaves], structure
        )

    def _scan(self, step: Any, init: Any, xs: Any) -> Any:
        builder, init, xs = self._builder, self._tensors(init), self._tensors(xs)
        if any(x.shape[0] != xs[0].shape[0] for x in xs):
            raise RuntimeError(f"scan: the tensors of xs differ in length (at {user_line()})")
        wanted = [x.requires_grad for x in xs]
        with self._body() as captures:
            carries = self._carries(init)
            rows = [leaf_like(builder, x, w, is_row=True) for x, w in zip(xs, wanted)]
            carry, y = step(*carries, *rows)
            ys, structure = pytree.tree_flatten(y)
            outputs = self._next("scan", carries, carry) + self._tensors(_present(ys))
        body, length = (
            Body([*carries, *rows, *captures.leaves], outputs),
            xs[0]._view.tensor.shape[0],
        )
        results = _Loop(builder, body, len(init), len(xs), length)(*init, *xs, *captures.tensors)
        stacks = iter(results[len(init) :])
        return (
            pytree.tree_unflatten(results[: len(init)], pytree.tree_structure(carry)),
            pytree.tree_unflatten([None if x is None else next(stacks) for x in ys], structure),
        )

    def _while_loop(self, holds: Any, step: Any, carried: Any, _: Any) -> Any:
        builder, init = self._builder, self._tensors(carried)
        test = self._test(holds(*init))
        with self._body() as captures:
            carries = self._carries(init)
            made = step(*carries)
            new = self._next("while_loop", carries, made)
            again = self._test(holds(*new))
        body, operands = Body([*carries, *captures.leaves], new), [*init, *captures.tensors]
        graph = Body([leaf_like(builder, test, False), *body.leaves], [again, *new]).graph(builder)
        (flag, *inputs), (last, *outputs) = graph.inputs, graph.outputs
        steps = builder.input((), np.dtype(np.int64))
        graph = Graph(graph.scope, [flag, steps, *inputs], [last, add(steps, 1), *outputs])
        given = node_in(builder, test), np.int64(0), *(node_in(builder, x) for x in operands)
        _, count, *nodes = rules.while_loop(
            *given, carries=2 + len(init), sliced=0, **holding([graph])
        )
        if (
            self._inputs.bodies
            or not any(x.requires_grad for x in operands)
            or not torch.is_grad_enabled()
        ):
            results = _Uncounted.apply(nodes, *operands)
        else:  # a call first counts the steps, and then takes them as a scan
            with untraced():
                length = self._probes.read(
                    count, f"the count of steps at {user_line()}", is_size=True
                )
            results = _Loop(builder, body, len(init), 0, length)(*operands)  # type: ignore[arg-type]
        results = [
            y if isinstance(x, torch.Tensor) or self._inputs.bodies else y.item()
            for x, y in zip(carried, results)
        ]
        return pytree.tree_unflatten(results, pytree.tree_structure(made))


def _require_alike(
    name: str, role: str, first: Sequence[Any], second: Sequence[Any], whose: tuple[str, str]
) -> None:
    def spelled(x: Any) -> str:
        return f"{x.dtype}{list(map(hint, x._view.tensor.shape))}"

    if len(first) != len(second):
        counts = f"{len(first)} tensors {whose[0]}, but {len(second)} {whose[1]}"
        raise RuntimeError(f"{name}: there are {counts} (at {user_line()})")
    for i, (a, b) in enumerate(zip(first, second)):
        if a.dtype != b.dtype or a.shape != b.shape:
            what = "dtype" if a.dtype != b.dtype else "shape"
            specs = f"{spelled(a)} {whose[0]}, but {spelled(b)} {whose[1]}"
            raise RuntimeError(
                f"{name}: the {what} of {role} {i} differs: it is {specs} (at {user_line()})"
            )
