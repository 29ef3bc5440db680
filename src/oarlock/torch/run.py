"""Compiles the outermost modules of a program that knows nothing of Oarlock, for `oarlock run`.

Every call of a `torch.nn.Module` comes here. A module's first call runs in PyTorch, because many
have no other, or use it to initialize themselves. From its second call it is compiled, and the
modules that it calls are traced with it. A module that is not compiled is passed through, which
makes those that it calls the outermost ones.
"""

import multiprocessing.util
import os
import sys
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

# Not its names: it is itself half imported here, if it was the first to import PyTorch.
import oarlock.torch
from oarlock.ir import dispatch
from oarlock.ir.origin import TraceError

_PATIENCE = 12  # traces, after which a module must be traced in fewer than half of its calls
_LISTED = 8  # the most items in one list of the report
_WRAPPERS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)

_pytorchs_call: Callable[..., Any] = Module.__call__


@dataclass
class _Record:
    """What has become of a module that was called twice. It outlives the module."""

    name: str
    module: weakref.ref[Module]
    stats: Any = None
    failure: str | None = None  # why it has gone back to PyTorch


class _Thread(threading.local):
    is_inside = False  # a call of an outermost module


_thread = _Thread()
_seen = WeakIdKeyDictionary()  # each module's record, or None after its first call
_records: list[_Record] = []
_called_once: Counter[str] = Counter()
_weightless: Counter[str] = Counter()
_precompiled: Counter[str] = Counter()


def install() -> None:
    Module.__call__ = _call
    _report_at_exit()
    multiprocessing.util.register_after_fork(_thread, _start_afresh)


def _report_at_exit() -> None:
    # Unlike `atexit`, this also runs at the end of a process that `multiprocessing` has forked.
    multiprocessing.util.Finalize(None, _print_report, exitpriority=0)


def _start_afresh(_: object) -> None:
    for table in _records, _called_once, _weightless, _precompiled:
        table.clear()
    for module, record in list(_seen.items()):
        if record is not None and record.failure is None:
            del vars(module)["_compiled_call_impl"]
    _seen.clear()
    _report_at_exit()


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return module._call_impl(*args, **kwargs)
    if dispatch.context.trace is not None:
        return _pytorchs_call(module, *args, **kwargs)
    record = _seen.get(module)
    is_ours = record is not None and record.failure is None
    if _thread.is_inside or _is_watched() or _is_wrapper(module):
        if is_ours:
            return module._call_impl(*args, **kwargs)
        return _pytorchs_call(module, *args, **kwargs)
    if record is None:
        name = getattr(module, "original_name", "") if _is_scripted(module) else ""
        name = name or type(module).__name__
        if module._compiled_call_impl is not None:
            _precompiled[name] += 1
            return _as_outermost(_pytorchs_call, module, args, kwargs)
        # Losses, metrics and transforms: they do little arithmetic, and much in Python.
        if next(module.parameters(), None) is None:
            _weightless[name] += 1
            return module._call_impl(*args, **kwargs)
        if module not in _seen:
            _seen[module] = None
            _called_once[name] += 1
            return _as_outermost(_pytorchs_call, module, args, kwargs)
        _called_once[name] -= 1
        _seen[module] = record = _Record(name, weakref.ref(module))
        _records.append(record)
        oarlock.torch.compile(module)
    if record.failure is not None:
        return _pytorchs_call(module, *args, **kwargs)
    return _call_compiled(record, module, args, kwargs)


def _call_compiled(record: _Record, module: Module, args: Any, kwargs: Any) -> Any:
    try:
        result = _as_outermost(_pytorchs_call, module, args, kwargs)
    except Exception as error:
        failure = _described(error)
    else:
        record.stats = stats = _stats(module) or record.stats
        if stats is not None and stats.traces >= max(_PATIENCE, stats.calls / 2):
            _give_up(record, module, f"it was traced again and again: {stats.reasons[-1]}")
        return result
    # The failed call changed nothing. If PyTorch fails too, the error is the program's own.
    result = _as_outermost(lambda _, /, *a, **k: module._call_impl(*a, **k), module, args, kwargs)
    _give_up(record, module, failure)
    return result


def _as_outermost(call: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
    _thread.is_inside = True
    try:
        return call(module, *args, **kwargs)
    finally:
        _thread.is_inside = False


def _give_up(record: _Record, module: Module, failure: str) -> None:
    record.stats, record.failure = _stats(module), failure
    vars(module).pop("_compiled_call_impl", None)


def _stats(module: Module) -> Any:
    """None if the program has since compiled the module in another way."""
    try:
        return oarlock.torch.stats(module)
    except TypeError:
        return None


def _is_scripted(module: Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _is_wrapper(module: Module) -> bool:
    """Whether the call has work of its own to do in Python, such as communicating or logging.

    Trainers replace a module's `forward` to send their whole step through its wrappers.
    """
    return isinstance(module, _WRAPPERS) or ("forward" in vars(module) and not _is_scripted(module))


def _is_watched() -> bool:
    """Whether something must see PyTorch's own operators run, or the process only loads data."""
    return bool(
        torch._C._get_tracing_state()
        or torch.compiler.is_compiling()
        or torch.fx._symbolic_trace.is_fx_symbolic_tracing()
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._functorch.peek_interpreter_stack()
        # Activation checkpointing: a call, and its repetition in the backward pass, must be alike.
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
        or torch._C._current_graph_task_id() != -1
        or torch.utils.data.get_worker_info()
    )


def _described(error: Exception) -> str:
    """One line that names where it happened, as a `TraceError` does itself."""
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, TraceError):
        return message
    libraries = tuple(os.path.dirname(x.__file__ or "") + os.sep for x in (torch, oarlock))
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([x for x in frames if not x.filename.startswith(libraries)] or frames)[-1]
    return f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {message}"


def report() -> list[str]:
    """What was compiled in this process, how often, and what ran in PyTorch."""
    compiled: dict[str, list[Any]] = {}
    failures: Counter[str] = Counter()
    for record in _records:
        if record.failure is not None:
            failures[f"{record.name} ran in PyTorch: {record.failure}"] += 1
        elif stats := ((module := record.module()) is not None and _stats(module)) or record.stats:
            compiled.setdefault(record.name, []).append(stats)
    lines = []
    for name in sorted(compiled, key=lambda name: -sum(x.calls for x in compiled[name]))[:_LISTED]:
        lines += _summary(name, compiled[name])
    if len(compiled) > _LISTED:
        lines.append(f"compiled modules of {len(compiled) - _LISTED} more classes")
    lines += list(failures)[:_LISTED]
    if len(failures) > _LISTED:
        lines.append(f"{len(failures) - _LISTED} more modules ran in PyTorch")
    for title, names in {
        "left to PyTorch, called only once": _called_once,
        "left to PyTorch, with no parameters": _weightless,
        "compiled by the program itself": _precompiled,
    }.items():
        if +names:
            lines.append(f"{title}: {_listed(+names)}")
    return lines


def _summary(name: str, stats: list[Any]) -> list[str]:
    counts = (
        _counted(sum(getattr(x, f"{noun}s") for x in stats), noun)
        for noun in ("call", "trace", "compile")
    )
    copies = f" ({len(stats)} modules)" if len(stats) > 1 else ""
    lines = [f"compiled {name}{copies}: {', '.join(counts)}"]
    if reasons := [reason for x in stats for reason in x.reasons]:
        lines.append(f"  last traced because: {reasons[-1]}")
    if operators := sorted({operator for x in stats for operator in x.in_pytorch}):
        lines.append(f"  operators that ran in PyTorch: {_listed(operators)}")
    return lines


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def _print_report() -> None:
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    # In one write, so that the reports of several ranks do not mix.
    sys.stderr.write("".join(f"oarlock{rank}: {line}\n" for line in report()))
