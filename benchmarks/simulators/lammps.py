"""Runs the LAMMPS that `make` installs, with the plugin, on `ase.Atoms`."""

import os
import subprocess
from pathlib import Path

# It has bin/lmp and bin/mpirun, and the plugin that was built for them.
PREFIX = Path(os.environ.get("LAMMPS_ENV", Path(__file__).parents[2] / ".venv/lammps")).absolute()
PLUGIN = PREFIX / "oarlockplugin.so"

# Ranks talk through shared memory alone, and give up their cores while they wait.
_MPIRUN = (
    "--allow-run-as-root --oversubscribe --bind-to none "
    "--mca pml ob1 --mca btl self,sm --mca mpi_yield_when_idle 1 -n"
)


class LammpsError(RuntimeError):
    pass


def preamble(atoms, folder, units="metal", before=""):
    """Writes the atoms to `folder`, and gives the input's lines up to the pair style.

    Types are in alphabetical order. The cell must be lower triangular, as LAMMPS holds it.
    """
    atoms.write(Path(folder, "data"), "lammps-data", masses=True, units=units, force_skew=True)
    sides = " ".join("p" if x else "m" for x in atoms.pbc)
    return f"""
        plugin load "{PLUGIN}"
        units {units}
        boundary {sides}
        {before}
        read_data data
        neighbor 1.0 bin
        neigh_modify every 1 delay 0 check yes
    """


def run(script, folder, ranks=1):
    """What it prints."""
    Path(folder, "in").write_text(script)
    launcher = [PREFIX / "bin" / "mpirun", *_MPIRUN.split(), str(ranks)]
    command = [*launcher, PREFIX / "bin" / "lmp", "-in", "in", "-log", "none"]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    if done.returncode:
        raise LammpsError(done.stdout + done.stderr)
    return done.stdout
