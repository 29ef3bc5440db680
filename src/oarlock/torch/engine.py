"""Backward passes inside a traced function, which PyTorch's engine runs on the stand-ins."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd.graph import GradientEdge, get_gradient_edge

from oarlock.ir.origin import TraceError, user_line

if TYPE_CHECKING:
    from oarlock.torch.inputs import Input
    from oarlock.torch.trace import Trace


def node_of(x: Any) -> Any:
    return x.node if isinstance(x, GradientEdge) else x.grad_fn or get_gradient_edge(x).node


def history(nodes: Iterable[Any]) -> dict[Any, list[Any]]:
    """The nodes and all that they lead to, each with those that it leads to at once."""
    found: dict[Any, list[Any]] = {}
    pending = list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = [parent for parent, _ in node.next_functions if parent is not None]
            pending += found[node]
    return found


def leading_to(graph: dict[Any, list[Any]], targets: Iterable[Any]) -> set[Any]:
    """The nodes of a `history` that have one of the targets behind them."""
    children: dict[Any, list[Any]] = {}
    for node, parents in graph.items():
        for parent in parents:
            children.setdefault(parent, []).append(node)
    found: set[Any] = set()
    pending = [child for target in targets for child in children.get(target, ())]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += children.get(node, ())
    return found


def are_independent(computed: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]) -> bool:
    """Whether none of the real tensors `computed` was computed from one of the `targets`."""
    graph = history(x.grad_fn for x in computed)
    return not leading_to(graph, (node_of(x) for x in targets if x.requires_grad))


def refuse_nested_pass() -> NoReturn:
    raise TraceError(
        f"{user_line()}: a backward pass from outside a compiled function cannot start another, as "
        "a checkpoint with use_reentrant=True does; pass use_reentrant=False, or call backward "
        "inside the function"
    )


def leaves_of(results: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    graph = history(x.grad_fn for x in results if x.grad_fn)
    return [node.variable for node in graph if hasattr(node, "variable")]


class Engine:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.spent: set[Any] = set()  # nodes whose saved tensors a pass has freed

    def run(
        self,
        original: Any,
        roots: Any,
        seeds: Any,
        keeps: bool,
        creates: bool,
        targets: Any,
        *rest: Any,
        **options: Any,
    ) -> Any:
        """In place of `_engine_run_backward`."""
        trace = self._trace
        if trace.has_returned and options["accumulate_grad"]:
            refuse_nested_pass()
        with ExitStack() as stack:
            tensors = [x for x in (*roots, *targets) if isinstance(x, torch.Tensor)]
            # `torch.func` has tapes of its own, and PyTorch will complain of the others itself.
            is_plain = all(x.requires_grad and not is_functorch_wrapped_tensor(x) for x in tensors)
            if is_plain and not trace.has_returned:
                with torch._C.DisableTorchFunction(), temporarily_clear_interpreter_stack():
                    self._prepare(stack, roots, keeps, targets, options["accumulate_grad"])
            stack.enter_context(trace.functions)  # for hooks, and for `Function.backward`
            return original(roots, seeds, keeps, creates, targets, *rest, **options)

    def _prepare(
        self, stack: ExitStack, roots: Any, keeps: bool, targets: Any, accumulates: bool
    ) -> None:
        inputs, graph = self._trace.inputs, history(map(node_of, roots))
        ends = set(map(node_of, targets))
        if not keeps:
            ran = leading_to(graph, ends) if targets else graph
            self.spent.update(node for node in ran if graph[node])
        reached = {x: x.history or node_of(x.leaf) for x in inputs.all if x.leaf.requires_grad}
        reached = {x: node for x, node in reached.items() if node in graph}
        named = [x for x, node in reached.items() if node in ends or not targets]
        self._require_independence([x for x in reached if x.history], named, bool(targets))
        for known in named:
            if accumulates:
                inputs.read_grad(known)
            self._add_hooks(stack, known, accumulates)

    def _require_independence(
        self, computed: list[Input], named: list[Input], has_targets: bool
    ) -> None:
        if not (computed and named):
            return
        inputs, guards = self._trace.inputs, self._trace.guards
        groups = computed, named
        with self._trace.host.untraced():
            is_right = has_targets and are_independent(*([*map(inputs.real, x)] for x in groups))
        if not is_right:
            raise TraceError(
                f"{user_line()}: this backward pass would go on through {computed[0].label}, which "
                "was computed before the compiled function was called; compute it inside the "
                "function, detach() it, or differentiate outside"
            )
        lists = (", ".join(x.name for x in group) for group in groups)
        claim = "no input was computed from one that is differentiated by"
        guards.require("{}([{}], [{}])".format(guards.constant(are_independent), *lists), claim)

    def _add_hooks(self, stack: ExitStack, known: Input, accumulates: bool) -> None:
        """For this pass alone: in one from outside, PyTorch runs them on the real tensor."""
        real, state = self._trace.inputs.real(known), self._trace.state
        kinds = {"_backward_hooks": known.stand_in.register_hook}
        if accumulates and real.is_leaf:
            kinds["_post_accumulate_grad_hooks"] = known.stand_in.register_post_accumulate_grad_hook
        for name, register in kinds.items():
            hooks, label = getattr(real, name), f"the hooks of {known.label}"
            state.escape(state.reach(hooks, f"{known.name}.{name}", label, None, False))
            for hook in (hooks or {}).values():
                stack.enter_context(register(hook))
