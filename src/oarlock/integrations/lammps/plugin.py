"""Builds the plugin against one LAMMPS, and sees that it loads there."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from oarlock.disk import atomic
from oarlock.exporting import layout
from oarlock.exporting.expressions import string

log = logging.getLogger(__name__)

NAME = "oarlockplugin.so"  # LAMMPS_PLUGIN_PATH finds names that end so

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
_RELEASE = re.compile(r"Simulator - ((\d+) (\w{3})\w* (\d{4}))(?: - Update (\d+))?")
_SERIAL_MPI = "#pragma once\ntypedef int MPI_Comm;\n"  # all of MPI that LAMMPS's headers use


class Lammps(NamedTuple):
    program: Path
    version: str  # as in "22 Jul 2025"
    requirement: str  # of the wheel that has its headers
    is_serial: bool
    sizes: str  # of its integers, as in "LAMMPS_SMALLBIG"

    @property
    def prefix(self) -> Path:
        return self.program.resolve().parents[1]


def _output(command: Sequence[str | Path], failure: str, folder: Path | None = None) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise OSError(f"{failure}:\n{(done.stdout + done.stderr).strip()[-4000:]}")
    return done.stdout


def find(name: str) -> Lammps:
    if (program := shutil.which(name)) is None:
        raise FileNotFoundError(f"there is no program {name}: give your LAMMPS's with --lmp")
    said = _output([program, "-h"], f"`{name} -h` failed")
    if (release := _RELEASE.search(said)) is None:
        raise ValueError(f"{program} is not LAMMPS")
    if "PLUGIN" not in said.split():
        raise ValueError(f"{program} loads no plugins: it needs to be built with -D PKG_PLUGIN=on")
    version, day, month, year, update = release.groups()
    date = f"{year}.{_MONTHS.split().index(month) + 1}.{day}"
    requirement = f"lammps=={date}.*,<{date}.{int(update or 0) + 1}"
    sizes = "LAMMPS_BIGBIG" if "-DLAMMPS_BIGBIG" in said else "LAMMPS_SMALLBIG"
    return Lammps(Path(program).absolute(), version, requirement, "MPI STUBS" in said, sizes)


def _headers(lammps: Lammps, given: Path | None, scratch: Path) -> Path:
    usual = lammps.prefix / "include" / "lammps", lammps.prefix / "src", lammps.prefix
    for folder in (given, given / "src") if given else usual:
        if (folder / "pair.h").is_file():
            stated = folder / "version.h"
            if stated.is_file() and f'"{lammps.version}"' not in stated.read_text():
                raise ValueError(f"{folder} is not the source of LAMMPS {lammps.version}")
            return folder.absolute()
    if given:
        raise FileNotFoundError(
            f"{given} has no pair.h: give the src folder of LAMMPS {lammps.version}"
        )
    log.info(
        "%s has no C++ headers, so pip fetches those of %s", lammps.program, lammps.requirement
    )
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"
    failure = f"give the src folder of LAMMPS {lammps.version} with --headers, since pip failed"
    _output([*pip, "--no-compile", "--target", scratch / "wheel", lammps.requirement], failure)
    return scratch / "wheel" / "lammps" / "include" / "lammps"


def _compiler(lammps: Lammps, scratch: Path) -> list[str]:
    """With a way to the `mpi.h` of that LAMMPS, whose classes hold communicators."""
    usual, flags = "c++", []
    if lammps.is_serial:
        (scratch / "mpi.h").write_text(_SERIAL_MPI)
    elif (lammps.prefix / "include" / "mpi.h").is_file():
        flags = ["-idirafter", str(lammps.prefix / "include")]
    else:
        usual = "mpicxx"
    first, *rest = shlex.split(os.environ.get("CXX", "")) or [usual]
    if (found := shutil.which(first)) is None:
        raise FileNotFoundError(f"there is no {first}: install it, or name a C++ compiler in CXX")
    return [os.path.abspath(found), *rest, *flags]


def _header() -> str:
    parts = ("exporting", f"c/{layout.HEADER}"), ("integrations.potentials", "potential.h")
    return "".join((resources.files(f"oarlock.{x}") / name).read_text() for x, name in parts)


def build(program: str, output: Path, headers: Path | None = None) -> None:
    if not output.parent.is_dir():
        raise FileNotFoundError(f"cannot write {output}: there is no folder {output.parent}")
    lammps = find(program)
    with tempfile.TemporaryDirectory() as name:
        scratch, source = Path(name), "pair_oarlock.cpp"
        (scratch / source).write_text((resources.files(__package__) / source).read_text())
        (scratch / layout.HEADER).write_text(_header())
        defined = (
            lammps.sizes,
            f"BUILT_FOR={string(lammps.version)}",
            "OMPI_SKIP_MPICXX",
            "MPICH_SKIP_MPICXX",
        )
        command = [*_compiler(lammps, scratch), "-std=c++17", "-O2", "-fPIC", "-shared", "-I."]
        command += [f"-I{_headers(lammps, headers, scratch)}", *(f"-D{x}" for x in defined)]
        _output([*command, source, "-o", NAME, "-ldl"], "the plugin did not compile", scratch)
        (scratch / "in").write_text(f"plugin load ./{NAME}\npair_style oarlock\n")
        _output([lammps.program, "-in", "in"], f"{program} did not load the plugin", scratch)
        atomic.replace(output, (scratch / NAME).read_bytes())
