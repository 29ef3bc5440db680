"""Compiles every kernel that `pytest --record-cuda DIR` wrote to a cubin, which needs no GPU.

python -m tests.backends.cuda.compile_recorded DIR
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from oarlock.backends.cuda import nvrtc
from oarlock.backends.cuda.dialect import ENTRY

TOGETHER = 64  # kernels in one program, since starting one costs as much as several kernels


def errors_in(paths, architecture):
    """The compiler's message for each kernel that fails."""
    names = [f"{ENTRY}_{i}_" for i in range(len(paths))]
    program = "".join(path.read_text().replace(ENTRY, name) for path, name in zip(paths, names))
    try:
        cubin = nvrtc.compiled(program, architecture)
    except RuntimeError as error:
        if len(paths) == 1:
            return [f"{paths[0]}: {error}"]
        halves = paths[::2], paths[1::2]
        found = [message for half in halves for message in errors_in(half, architecture)]
        return found or [f"{', '.join(map(str, paths))}: {error}"]
    return [f"{path}: no kernel" for path, name in zip(paths, names) if name.encode() not in cubin]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--architecture", type=int, default=90, help="compute capability times 10")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args(arguments)
    paths = sorted(options.folder.glob("*.cu"))
    if not paths:
        sys.exit(f"{options.folder} holds no kernel; run pytest with --record-cuda first")
    batches = [paths[i : i + TOGETHER] for i in range(0, len(paths), TOGETHER)]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(errors_in, architecture=options.architecture), batches)
        errors = [message for result in results for message in result]
    if errors:
        sys.exit("\n".join([*errors, f"{len(errors)} of {len(paths)} kernels failed"]))
    print(f"NVRTC compiled {len(paths)} kernels for sm_{options.architecture}")


if __name__ == "__main__":
    main()
