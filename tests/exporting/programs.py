"""Builds `driver.c` against an exported folder, and runs it in a process with no Python."""

import io
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
DTYPES = [None, *DTYPES.split()]
DRIVER = Path(__file__).with_name("driver.c")
TENSOR = struct.Struct("Pii16q")


def program(name):
    """The path of a program that CI installs."""
    if (found := shutil.which(name)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {name}")
    return found


def build(folder, compiler="cc", source=DRIVER):
    driver = folder.with_name(f"{folder.name}-{source.stem}")
    linked = f"-L{folder}", "-lmodel", f"-Wl,-rpath,{folder}", "-pthread"
    flags = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{folder}"
    subprocess.run([program(compiler), *flags, source, "-o", driver, *linked], check=True)
    return driver


def run(driver, calls, threads=1, repeats=0, emulator=()):
    """For each call, its outputs, or else its status and message."""
    given = b"".join(
        TENSOR.pack(0, DTYPES.index(str(x.dtype)), x.ndim, *x.shape, *[0] * (16 - x.ndim))
        + x.tobytes()
        for inputs in calls
        for x in inputs
    )
    command = [*emulator, driver, str(threads), str(repeats)]
    done = subprocess.run(command, input=given, capture_output=True, env={})
    if done.returncode:
        raise RuntimeError(f"status {done.returncode}: {done.stderr.decode()}")
    count = Path(str(driver).rpartition("-")[0], "oarlock.h").read_text().count("OARLOCK_OUTPUT_")
    answers = io.BytesIO(done.stdout)
    return [_answer(answers, count) for _ in calls]


def _answer(answers, count):
    if status := int.from_bytes(answers.read(4), "little"):
        return status, answers.readline().decode().strip()
    outputs = []
    for _ in range(count):
        _, dtype, rank, *shape = TENSOR.unpack(answers.read(TENSOR.size))
        array = np.empty(shape[:rank], DTYPES[dtype])
        outputs.append(np.frombuffer(answers.read(array.nbytes), array.dtype).reshape(array.shape))
    return outputs
