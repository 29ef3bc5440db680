"""Loads and starts the MPI library, and says what to do when it is missing or is the wrong one."""

import faulthandler
import os
import warnings
from glob import glob
from importlib import import_module
from pathlib import Path
from typing import Any

_PATIENCE = 1800  # seconds


class LaunchError(RuntimeError, OSError):
    """The job's ranks cannot reach each other."""


def start_mpi() -> Any:
    """The module `mpi4py.MPI`, once every rank has come here."""
    try:
        mpi = _wait_for_every_rank_to_start_mpi()
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"this is one of several tasks, but MPI cannot be loaded ({error}). Install the extra "
            "`mpi` and load the site's MPI module, or install the extra `mpich` where there is "
            "none. If each task is a job of its own, set OARLOCK_SINGLE_RANK=1"
        ) from error
    if mpi.COMM_WORLD.Get_rank() == 0 and (hidden := _hidden_mpi(mpi)):
        warnings.warn(
            f"the MPICH that pip installed is used in place of the site's MPI ({hidden}), and may "
            "not use the site's network. To use the site's: pip uninstall mpich. To keep this "
            f"one: export MPI4PY_LIBMPI={_library_from_pip()}",
            stacklevel=2,
        )
    return mpi


def _wait_for_every_rank_to_start_mpi() -> Any:
    """MPI waits for ever for a rank that has exited, and no Python thread can run meanwhile."""
    faulthandler.dump_traceback_later(_PATIENCE, exit=True, file=2)
    try:
        return import_module("mpi4py.MPI")
    finally:
        faulthandler.cancel_dump_traceback_later()


def _library_from_pip() -> Path | None:
    from importlib import metadata  # slow to import, and most programs never need it

    for package in metadata.distributions(name="mpich"):
        for file in package.files or ():
            if file.match("libmpi.*[0-9]*"):  # the one with no version is a linker script
                return Path(str(file.locate())).resolve()
    return None


def _hidden_mpi(mpi: Any) -> Path | None:
    """Another MPI on the search paths. mpi4py looks in Python's own environment first."""
    if mpi.get_vendor()[0] != "MPICH" or os.environ.get("MPI4PY_LIBMPI"):
        return None
    if (library := _library_from_pip()) is None:
        return None
    own = library.parent, library.parents[1] / "bin"
    for variable, pattern in (("LD_LIBRARY_PATH", "libmpi*.so*"), ("PATH", "mpiexec")):
        for folder in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            found = sorted(glob(pattern, root_dir=folder))
            if found and Path(folder).resolve() not in own:
                return Path(folder, found[0])
    return None
