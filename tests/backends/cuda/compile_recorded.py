"""Compiles every kernel that `pytest --record-cuda DIR` wrote to a cubin, which needs no GPU.

A kernel fails if it is beyond a GPU's limits, or keeps values in memory for want of registers.

python -m tests.backends.cuda.compile_recorded DIR
"""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from oarlock.backends.cuda import nvrtc
from oarlock.backends.cuda.dialect import ENTRY
from tests.backends.cuda.emulator import PARAMETER_BYTES, SHARED_BYTES

TOGETHER = 64  # kernels in one program, since starting one costs as much as several kernels
LIMITS = {
    "registers": 255,
    "bytes smem": SHARED_BYTES,
    "bytes spill stores": 0,
    "bytes stack frame": 128,  # for a failed assertion, and for the sine of a huge angle
    "bytes of parameters": PARAMETER_BYTES,
}


def usage_of(source, report):
    """From the assembler's report, which leaves out shared memory if there is none."""
    words = re.search(r"Arguments<(\d+)>", source)[1]
    report += f", {8 * int(words)} bytes of parameters, 0 bytes smem"
    return {name: int(re.search(rf"(\d+) {name}", report)[1]) for name in LIMITS}


def results_of(paths, architecture):
    """For each kernel, what it uses, or the compiler's message if it fails."""
    names, sources = [f"{ENTRY}_{i}_" for i in range(len(paths))], [x.read_text() for x in paths]
    program = "".join(source.replace(ENTRY, name) for source, name in zip(sources, names))
    try:
        _, log = nvrtc.compiled_with_log(program, architecture, "--ptxas-options=-v", "-no-cache")
    except RuntimeError as error:
        if len(paths) == 1:
            return {paths[0]: str(error)}
        return results_of(paths[::2], architecture) | results_of(paths[1::2], architecture)
    reports = dict(re.findall(r"(?s)entry function '(\w+)'(.*?Used [^\n]*)", log))
    return {
        path: usage_of(source, reports[name]) if name in reports else "no kernel"
        for path, source, name in zip(paths, sources, names)
    }


def complaint_about(result):
    if isinstance(result, str):
        return result
    return ", ".join(f"{n} {name}" for name, n in result.items() if n > LIMITS[name])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--architecture",
        type=int,
        nargs="+",
        default=[75, 90],
        help="compute capabilities times 10",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args(arguments)
    paths = sorted(options.folder.glob("*.cu"))
    if not paths:
        sys.exit(f"{options.folder} holds no kernel; run pytest with --record-cuda first")
    batches = [paths[i : i + TOGETHER] for i in range(0, len(paths), TOGETHER)]
    jobs = list(product(batches, options.architecture))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        found = zip(jobs, pool.map(results_of, *zip(*jobs)))
        results = [(path, sm, x) for (_, sm), each in found for path, x in each.items()]
    if errors := [(path, sm, text) for path, sm, x in results if (text := complaint_about(x))]:
        summary = f"{len({path for path, _, _ in errors})} of {len(paths)} kernels failed"
        sys.exit(
            "\n".join([*(f"{path} for sm_{sm}: {text}" for path, sm, text in errors), summary])
        )
    most = ", ".join(f"{max(x[name] for _, _, x in results)} {name}" for name in LIMITS)
    targets = " and ".join(f"sm_{sm}" for sm in options.architecture)
    print(f"NVRTC compiled {len(paths)} kernels for {targets}; none takes more than {most}")


if __name__ == "__main__":
    main()
