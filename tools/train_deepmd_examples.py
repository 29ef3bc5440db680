"""Trains each of DeePMD-kit's example inputs for a few steps, and says which are refused and why.

    python tools/train_deepmd_examples.py deepmd-kit/examples [PATTERN ...]

The inputs are not changed. They run in a copy of the folder, in one process.
"""

import argparse
import gc
import json
import logging
import shutil
import tempfile
import time
import traceback
from contextlib import chdir
from pathlib import Path

from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.training import Trainer


def inputs(folder):
    for path in sorted(folder.rglob("*.json")):
        if {"model", "training"} <= json.loads(path.read_bytes()).keys():
            yield path


def outcome(path, steps):
    """Whether it trains, with its last errors or its fault."""
    rows = []
    try:
        with chdir(path.parent):
            trainer = Trainer(Path(path.name))
            trainer.train(steps, rows.append)
            files.read(trainer.checkpoint)
    except (OSError, ValueError) as error:
        if not rows and "not supported" in str(error):
            return False, str(error)
        return False, traceback.format_exc(-6)
    except Exception:
        return False, traceback.format_exc(-6)
    return True, json.dumps(rows[-1].training, default=str)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("examples", type=Path)
    parser.add_argument("patterns", nargs="*", help="train only inputs whose paths contain one")
    parser.add_argument("--steps", type=int, default=2)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(arguments.examples, Path(scratch, "examples")))
        for path in inputs(folder):
            name = path.relative_to(folder).as_posix()
            if any(pattern in name for pattern in arguments.patterns or [""]):
                start = time.process_time()
                has_trained, detail = outcome(path, arguments.steps)
                results.append(has_trained)
                verdict, seconds = "trains" if has_trained else "FAILS", time.process_time() - start
                print(f"{verdict} {name} ({seconds:.0f} s): {detail}", flush=True)
                gc.collect()
    print(f"{sum(results)} of {len(results)} train")


if __name__ == "__main__":
    main()
