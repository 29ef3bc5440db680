"""Measures Oarlock against PyTorch and JAX.

Each framework runs in a process of its own, the peers under glibc tunables that spare them page
faults. Nothing is timed until its results match PyTorch's in float64, and then all take turns.
On a GPU the clock waits for the device, TF32 is off, and memory and threads are not measured.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from rich.console import Console

from benchmarks import report
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.runner import Failed, Runner, Wrong
from benchmarks.suite import BENCHMARKS, MODELS, SLOW

AVX2 = {
    "OARLOCK_MAX_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "SYMMETRIX_JIT_HOST_TARGET": "portable",
}


def parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    usual = [name for name in BENCHMARKS if name not in SLOW]
    choices = f"by default {', '.join(usual)}; only if named, {', '.join(SLOW)}"
    parser.add_argument("names", nargs="*", help=choices)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, help="all on the device")
    parser.add_argument("--device", choices=FRAMEWORKS["oarlock"].devices, default="cpu")
    parser.add_argument("--avx2", action="store_true", help="hold every framework to AVX2")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the models' step times")
    options = parser.parse_args(arguments)
    able = [name for name, fw in FRAMEWORKS.items() if options.device in fw.devices]
    options.frameworks = options.frameworks or able
    if not set(options.frameworks) <= set(able):
        parser.error(f"on {options.device}, the frameworks are {', '.join(able)}")
    options.names = options.names or usual
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    rows = (row for name in options.names for row in BENCHMARKS[name])
    rows = (row for row in rows if options.dtype in row.dtypes)
    options.rows = [row for row in rows if options.device == "cpu" or not row.cpu_only]
    if not options.rows:
        parser.error(f"{options.names[0]} is measured only on the CPU")
    if options.chart and not set(options.names) & set(MODELS):
        parser.error(f"--chart needs one of {', '.join(MODELS)}")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return options


def main(arguments=None):
    """The exit status is 1 if Oarlock fails or any framework is wrong. A peer may fail."""
    options = parse(arguments)
    os.environ.update(AVX2 if options.avx2 else {})
    results, status = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(folder, options.dtype, options.frameworks, options.device)
        for row in options.rows:
            figures = dict.fromkeys(fw for fw in options.frameworks if fw in row.frameworks)
            for fw in figures:
                try:
                    figures[fw] = row.measure(runner, fw)
                    outcome = report.spelled(figures[fw], row.unit)
                except Failed as error:
                    outcome = f"{type(error).__name__.lower()}: {error}"
                    status |= fw == "oarlock" or isinstance(error, Wrong)
                print(f"{row.title}, {FRAMEWORKS[fw].title}: {outcome}", file=sys.stderr)
            results[row.title] = {"unit": row.unit, "figures": figures}
    Console(width=160).print(report.table(results, options.frameworks))
    if options.json:
        saved = {"dtype": options.dtype, "device": options.device, "results": results}
        options.json.write_text(json.dumps(saved, indent=2))
    if options.chart:
        report.chart(results, options.dtype, options.chart)
    return status


if __name__ == "__main__":
    sys.exit(main())
