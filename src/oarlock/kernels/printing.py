"""Describes a plan to the person who wrote the function."""

from collections import Counter
from collections.abc import Callable
from pathlib import PurePath

from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size, size_min
from oarlock.kernels.cpu.plan import Call, Plan, Stage
from oarlock.kernels.gpu.kernel import Launch
from oarlock.kernels.gpu.plan import GpuPlan
from oarlock.kernels.ir.kernel import Totals
from oarlock.kernels.lowering.rules import Lowered

_SHOWN = 4  # functions, and lines, for one kernel
_LONGEST_SIZE = 50  # characters


def describe(plan: Plan, spell_pause: Callable[[int], str] = str) -> str:
    calls = [call for stage in plan.stages for call in stage.calls]
    barriers = len({stage.phase for stage in plan.stages}) - 1
    lines = [
        f"native segment: {len(plan.stages)} regions, {barriers} barriers, "
        f"{len(calls)} kernels ({len({call.kernel for call in calls})} distinct)"
    ]
    pauses = [(phase, f"  {spell_pause(i)}") for i, (phase, _) in enumerate(plan.pauses)]
    for stage in plan.stages:
        while pauses and pauses[0][0] <= stage.phase:
            lines.append(pauses.pop(0)[1])
        if not stage.commits:
            tiles = f" in tiles of {stage.tile}" if stage.tile else ""
            lines.append(f"  region over {stage.rows} rows{tiles}, phase {stage.phase}")
            lines += map(_listed, stage.calls)
    lines += [line for _, line in pauses]
    if commits := [stage.calls[0] for stage in plan.stages if stage.commits]:
        lines += [_overwriting(plan.lowered), *map(_listed, commits)]
    return "\n".join(lines)


def describe_launches(plan: GpuPlan, device: str) -> str:
    launches, first_commit = plan.launches, len(plan.launches) - plan.commits
    distinct = len({launch.kernel for launch in launches})
    lines = [f"segment on {device}: {len(launches)} kernels ({distinct} distinct)"]
    lines += map(_listed, launches[:first_commit])
    if plan.commits:
        lines += [_overwriting(plan.lowered), *map(_listed, launches[first_commit:])]
    return "\n".join(lines)


def _overwriting(lowered: Lowered) -> str:
    return f"  overwrite {len(lowered.commits)} inputs, if no index was out of range"


def _listed(call: Call | Launch) -> str:
    return f"    {title(call)}  {source_lines(call)}".rstrip()


def title(call: Call | Launch) -> str:
    if not call.ops:
        return "add spilled totals" if isinstance(call.kernel, Totals) else "clear an accumulator"
    first = call.ops[0]
    sizes = (text if len(text := str(size)) <= _LONGEST_SIZE else "..." for size in first.domain)
    where = f"{call.ops[-1].dtype}[{', '.join(sizes)}]"
    if first.kind == "pause":
        return f"{first.detail[0]} {first.dtype}{list(first.shape)}"
    if first.kind == "product":
        return f"{'BLAS ' * (first.detail == 'blas')}product {first.name} {where}"
    names: Counter[str] = Counter()
    for op in call.ops:
        terms = op.operands if op.spill is None else op.operands[:1]
        names["gather"] += sum(bool(view.lookups) for view in terms)
        if op.kind == "scan":
            names[f"{op.name}-scan"] += 1
        elif op.target is not None and op.target.lookups:
            names[f"scatter-{op.name}"] += 1
        else:
            reduces = op.kind == "store" and op.name != "copy"
            names[f"{op.name}-reduce" if reduces else op.name] += 1
    plain = ("add", "sub", "mul", "neg", "copy")
    ranked = sorted(+names, key=lambda name: (name in plain, -names[name]))
    shown = [f"{names[name]} {name}" if names[name] > 1 else name for name in ranked[:_SHOWN]]
    return f"{', '.join(shown)}{', ...' * (len(ranked) > _SHOWN)} {where}"


def source_lines(call: Call | Launch) -> str:
    lines = Counter(PurePath(op.line).name for op in call.ops if op.line)
    return " ".join(line for line, _ in lines.most_common(_SHOWN))


def traffic(stage: Stage | None, call: Call | Launch) -> list[Size]:
    """The bytes that a call moves from and to each buffer that outlives a tile."""
    touched = {view.op: numel(view.shape) for op in call.ops for view in op.reads()}
    touched |= {op.into or op: numel(op.domain) for op in call.ops}
    return [
        size_min(op.nbytes, count * op.dtype.itemsize)
        for op, count in touched.items()
        if not (stage and op in stage.row_bytes)
        and any(op is argument for argument in call.arguments)
    ]
