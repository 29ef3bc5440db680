"""Describes a plan to the person who wrote the function."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size, size_min
from oarlock.kernels.cpu.kernel import KernelCall
from oarlock.kernels.cpu.plan import Plan, TiledRegion
from oarlock.kernels.gpu.fusions import Fusion
from oarlock.kernels.gpu.launches import Launch
from oarlock.kernels.gpu.plan import GpuPlan
from oarlock.kernels.ir.kernel import Totals
from oarlock.kernels.ir.loops import (
    Buckets,
    Combining,
    ControlCall,
    ExternCall,
    Map,
    Matmul,
    Op,
    Rowwise,
    Scan,
    Scatter,
)
from oarlock.kernels.lowering.rules import Lowered

_SHOWN = 4  # functions, and lines, for one kernel
_LONGEST_SIZE = 50  # characters


def describe(plan: Plan, spell_extern: Callable[[int], str] = str) -> str:
    calls = [call for region in plan.regions for call in region.calls]
    barriers = len({region.phase for region in plan.regions}) - 1
    lines = [
        f"native segment: {len(plan.regions)} regions, {barriers} barriers, "
        f"{len(calls)} kernels ({len({call.kernel for call in calls})} distinct)"
    ]
    externs = [(phase, f"  {spell_extern(i)}") for i, (phase, _) in enumerate(plan.externs)]
    for region in plan.regions:
        while externs and externs[0][0] <= region.phase:
            lines.append(externs.pop(0)[1])
        if not region.commits:
            tiles = f" in tiles of {region.tile}" if region.tile else ""
            lines.append(f"  region over {region.rows} rows{tiles}, phase {region.phase}")
            lines += map(_listed, region.calls)
    lines += [line for _, line in externs]
    if commits := [region.calls[0] for region in plan.regions if region.commits]:
        lines += [_overwriting(plan.lowered), *map(_listed, commits)]
    return "\n".join(lines)


def describe_launches(plan: GpuPlan, device: str, symbols: Sequence[Any] | None) -> str:
    """The bytes are those of a call with these `symbols`, if they are all known."""
    launches, first_commit = plan.launches, len(plan.launches) - plan.commits
    distinct = len({launch.kernel for launch in launches})
    lines, moved = [f"segment on {device}: {len(launches)} launches ({distinct} distinct)"], None
    if symbols is not None:
        *each, slots = evaluator([*(traffic(None, x) for x in launches), plan.slots.sizes])(symbols)
        moved, held = list(map(sum, each)), sum(map(max, slots))
        lines[0] += f", which move {sum(moved):,} bytes and hold {held:,} between them"
    for i, launch in enumerate(launches):
        if i == first_commit:
            lines.append(_overwriting(plan.lowered))
        lines.append(f"  launch {i}" + ("" if moved is None else f", {moved[i]:,} bytes"))
        for task in launch.tasks:
            if task.height:
                lines.append(f"    over {task.fusions[0].rows} rows in tiles of {task.height}")
            lines += ("  " * bool(task.height) + _listed(fusion) for fusion in task.fusions)
    return "\n".join(lines)


def _overwriting(lowered: Lowered) -> str:
    return f"  overwrite {len(lowered.commits)} inputs, if no index was out of range"


def _listed(call: KernelCall | Fusion) -> str:
    return f"    {title(call)}  {source_lines(call)}".rstrip()


def title(call: KernelCall | Launch | Fusion) -> str:
    if isinstance(call, Launch):
        fusions = [fusion for task in call.tasks for fusion in task.fusions]
        longest = max(fusions, key=lambda fusion: estimate(numel(fusion.ops[0].domain)))
        return title(longest) + f" and {len(fusions) - 1} more" * (len(fusions) > 1)
    if isinstance(call, KernelCall) and not call.ops:
        return "add spilled totals" if isinstance(call.kernel, Totals) else "clear an accumulator"
    first = call.ops[0]
    sizes = (text if len(text := str(size)) <= _LONGEST_SIZE else "..." for size in first.domain)
    where = f"{call.ops[-1].dtype}[{', '.join(sizes)}]"
    if isinstance(first, ControlCall):
        return control_title(first)
    if isinstance(first, ExternCall):
        return f"{first.primitive} {first.dtype}{list(first.shape)}"
    if isinstance(first, Rowwise):
        by_library = first.functions and not first.across_rows
        given = first.operands[0]
        return f"{'library ' * bool(by_library)}{first.routine} {given.op.dtype}{list(given.shape)}"
    if isinstance(first, Buckets):
        return f"sort into buckets int64[{first.operands[0].shape[0]}]"
    if isinstance(first, Matmul):
        return f"{'BLAS ' * first.by_library}product {first.axes} {where}"
    names: Counter[str] = Counter()
    for op in call.ops:
        terms = op.operands[:1] if isinstance(op, Scatter) else op.operands
        names["gather"] += sum(bool(view.lookups) for view in terms)
        names[_name(op)] += 1
    plain = ("add", "sub", "mul", "neg", "copy")
    ranked = sorted(+names, key=lambda name: (name in plain, -names[name]))
    shown = [f"{names[name]} {name}" if names[name] > 1 else name for name in ranked[:_SHOWN]]
    return f"{', '.join(shown)}{', ...' * (len(ranked) > _SHOWN)} {where}"


def control_title(op: ControlCall) -> str:
    steps = f" of {op.params['length']} steps" if "length" in op.params else ""
    return f"{op.primitive}{steps}"


def _name(op: Op) -> str:
    if isinstance(op, Map):
        return op.function
    assert isinstance(op, Combining)
    if isinstance(op, Scan):
        return f"{op.combiner}-scan"
    if op.target.lookups:
        return f"scatter-{op.combiner}"
    return "copy" if op.combiner == "copy" else f"{op.combiner}-reduce"


def source_lines(call: KernelCall | Launch | Fusion) -> str:
    lines = Counter(PurePath(op.line).name for op in call.ops if op.line)
    return " ".join(line for line, _ in lines.most_common(_SHOWN))


def traffic(region: TiledRegion | None, call: KernelCall | Launch) -> list[Size]:
    """The bytes that a call moves from and to each buffer that outlives a tile."""
    touched = {view.op: numel(view.shape) for op in call.ops for view in op.reads}
    touched |= {op.into or op: numel(op.domain) for op in call.ops}
    named = {argument for argument in call.arguments if isinstance(argument, Op)}
    return [
        size_min(op.nbytes, count * op.dtype.itemsize)
        for op, count in touched.items()
        if op in named and not (region and op in region.row_bytes)
    ]
