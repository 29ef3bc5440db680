"""The benchmarks by name. Each is a list of rows, and a row has one figure for each framework."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import deepmd_kit, models, scaling, sharding
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.models import race
from benchmarks.runner import Job
from benchmarks.simulators import race as simulators
from benchmarks.workloads import WORKLOADS

MODELS = ("message_passing", "equivariant", "pinn", "transformer")
FORCE_FIELDS = MODELS[:2]


@dataclass(frozen=True)
class Row:
    title: str
    unit: str  # "s", "B", or "x" for a ratio of two of Oarlock's own figures
    measure: Callable  # from a `Runner` and a framework's name to the figure
    frameworks: tuple = tuple(FRAMEWORKS)
    cpu_only: bool = False  # it measures the host's memory or threads
    dtypes: tuple = ("float32", "float64")


def _step(name):
    return Row(name, "s", lambda run, fw: run.timed(name, fw)["time"], WORKLOADS[name].frameworks)


def _first_calls(name):
    compilers = tuple(fw for fw in WORKLOADS[name].frameworks if fw != "torch")
    return [
        Row(
            f"{name}: first call, empty cache",
            "s",
            lambda run, fw: run.timed(name, fw)["first_call"],
            compilers,
        ),
        Row(
            f"{name}: first call, from disk",
            "s",
            lambda run, fw: run.restarted(name, fw)["first_call"],
            compilers,
        ),
    ]


def _memory(name):
    title, frameworks = f"{name}: peak memory", WORKLOADS[name].frameworks
    return Row(
        title, "B", lambda run, fw: run.restarted(name, fw)["memory"], frameworks, cpu_only=True
    )


def _growth():
    pair = [Job(name, "oarlock") for name in ("message_passing_x10", "message_passing")]

    def memory(run, fw):
        large, small = (run.restarted(job.workload, fw)["memory"] for job in pair)
        return large / small

    return [
        Row("10 times the edges: time", "x", lambda run, _: run.time_ratio(*pair), ("oarlock",)),
        Row("10 times the edges: memory", "x", memory, ("oarlock",), cpu_only=True),
    ]


def _compile_growth(name):
    title = f"{name}: first call at 10 times the graph"
    return Row(title, "x", lambda run, _: scaling.growth(run, name), ("oarlock",), cpu_only=True)


def _warm_start(name):
    def row(title, part):
        def measure(run, _):
            return scaling.over_trace(run, name, part)

        return Row(f"{name}: {title} from disk, over the trace", "x", measure, ("oarlock",), True)

    return [row("ready to run", "ready"), row("first call", "call")]


def _threads(name):
    def measure(run, fw):
        return run.time_ratio(Job(name, fw, threads=1), Job(name, fw, threads=2))

    return Row(f"{name}: 2 threads against 1", "x", measure, ("oarlock",), cpu_only=True)


def _sharded(name):
    def row(title, unit, figure):
        def measure(run, fw):
            return figure(*sharding.compared(run, name))

        return Row(f"{name}: {title}", unit, measure, ("oarlock",), cpu_only=True)

    ranks = f"{sharding.RANKS} ranks"
    return [
        row("step on 1 thread", "s", lambda one, _: one["time"]),
        row(f"step on {ranks}", "s", lambda _, each: each["time"]),
        row(f"{ranks} against 1", "x", lambda one, each: one["time"] / each["time"]),
        row("a step's memory, unsharded", "B", lambda one, _: one["step_memory"]),
        row(f"a step's memory, each of {ranks}", "B", lambda _, each: each["step_memory"]),
        row("the process's peak, unsharded", "B", lambda one, _: one["process_memory"]),
        row(f"the process's peak, each of {ranks}", "B", lambda _, each: each["process_memory"]),
        row("sent by a rank in a step", "B", lambda _, each: each["sent"]),
    ]


def _pytorch_model(name, frameworks=("oarlock", "torch"), grows=False):
    """With Inductor, only the rows that it has a figure in. With `grows`, those for more atoms."""
    with_inductor = "inductor" in frameworks
    compilers = tuple(fw for fw in frameworks if fw != "torch")
    has_symmetrix = name == "mace" and not with_inductor  # which has a row, and no column

    def rivals(run):
        return (*frameworks, *["symmetrix"] * (has_symmetrix and run.dtype == "float32"))

    def row(title, kind, figure, shown=frameworks, unit="s"):
        def measure(run, fw):
            return race.figures(run, name, rivals(run), fw, kind)[figure]

        return Row(f"{name}{' with Inductor' * with_inductor}: {title}", unit, measure, shown, True)

    rows = [row(kind, kind, "time") for kind in race.steps(name)]
    rows.append(row("capture, compile and first steps", "train", "first_calls", compilers))
    if with_inductor:
        return rows
    if name in models.POTENTIALS:
        rows += [row(f"{x}, arithmetic floor", x, "floor", ("oarlock",)) for x in race.steps(name)]
        rows.append(row("train at a size never seen", "train", "new_size"))
        counted = {
            "memory_at_128": "memory over that at 2",
            "spread_at_128": "work over the longest share",
        }
        rows += [
            row(f"{kind} at 128 threads, {title}", kind, figure, ("oarlock",), "x")
            for kind in race.steps(name)
            for figure, title in counted.items()
        ]

    def lead(run, _):
        theirs, ours = (
            race.figures(run, name, rivals(run), x, "infer") for x in ("symmetrix", "oarlock")
        )
        return theirs["time"] / ours["time"]

    def growth(figure):
        def measure(run, _):
            return race.growth(run, name, rivals(run))[figure]

        return Row(f"{name}: {figure} at 10 times the atoms", "x", measure, ("oarlock",), True)

    if has_symmetrix:  # its splines are too coarse for the check in float64
        title = f"{name}: Symmetrix-XL's infer over ours"
        rows.append(Row(title, "x", lead, ("oarlock",), True, ("float32",)))
    if grows:
        return [growth("time"), growth("memory")]

    def memory(run, fw):
        if fw == "torch":
            return race.eager_memory(run, name)
        return race.figures(run, name, rivals(run), fw, "train")["memory"]

    return [*rows, Row(f"{name}: peak memory in training", "B", memory, frameworks, True)]


def _deepmd_kit(name):
    def row(title, unit, figure):
        def measure(run, fw):
            return figure(run, name, fw)

        return Row(f"dp train, {name}: {title}", unit, measure, tuple(deepmd_kit.BACK_ENDS), True)

    return [row("step", "s", deepmd_kit.step_time), row("peak memory", "B", deepmd_kit.memory)]


def _dynamics(name):
    def row(title, measure, frameworks=("oarlock",)):
        return Row(f"dynamics, {name}: {title}", "s", measure, frameworks, cpu_only=True)

    def in_ase(figure):
        return lambda run, fw: simulators.in_ase(run, name)[fw][figure]

    return [
        row("export, empty cache", lambda run, _: simulators.export_seconds(run, name)),
        row("loading", in_ase("loading")),
        row("1,536 atoms in ASE", in_ase("time"), ("oarlock", "torch")),
        row("in LAMMPS on 1 rank", lambda run, _: simulators.in_lammps(run, name, 1)),
        row("in LAMMPS on 2 ranks", lambda run, _: simulators.in_lammps(run, name, 2)),
    ]


def _export_growth(figure):
    def measure(run, _):
        return simulators.growth(run, "mace")[figure]

    return Row(f"exported mace at 10 times the atoms: {figure}", "x", measure, ("oarlock",), True)


# Only when they are named: Inductor compiles each step for minutes.
SLOW = {
    f"{name}_inductor": _pytorch_model(name, ("oarlock", "torch", "inductor"))
    for name in ("mace", "nequip", "sevennet")
}

BENCHMARKS = {
    **{name: _pytorch_model(name) for name in models.HOMES},
    "atoms": [row for x in ("mace", "nequip", "sevennet") for row in _pytorch_model(x, grows=True)],
    **{name: [_step(name)] for name in WORKLOADS if name != "message_passing_x10"},
    "dpa3": [_step("dpa3"), _memory("dpa3"), *_first_calls("dpa3")],
    "rollout_small": [_step("rollout_small"), *_first_calls("rollout_small")],
    "rollout_large": [_step("rollout_large"), _memory("rollout_large")],
    **{f"dp_{name}": _deepmd_kit(name) for name in deepmd_kit.DESCRIPTORS},
    **{f"{name}_dynamics": _dynamics(name) for name in simulators.MODELS},
    "export_growth": [_export_growth("time"), _export_growth("memory")],
    "import": [
        Row("import", "s", lambda run, fw: run.import_seconds(fw), ("oarlock", "torch", "jax"))
    ],
    "compile": [row for name in MODELS for row in _first_calls(name)],
    "compile_growth": [_compile_growth(name) for name in scaling.GRAPHS],
    "warm_start": [row for name in (*MODELS, "dpa3") for row in _warm_start(name)],
    "new_size": [
        Row(
            "equivariant: slowest first call at new sizes",
            "s",
            lambda run, fw: run.timed("equivariant", fw)["new_size"],
            ("oarlock",),
        )
    ],
    "memory": [_memory(name) for name in FORCE_FIELDS],
    "edges": _growth(),
    "sharding": [*_sharded("message_passing"), *_sharded("message_passing_x10")],
    "threads": [_threads(name) for name in MODELS],
    **SLOW,
}
