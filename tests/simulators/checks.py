"""What every exported potential must do, in ASE and in LAMMPS."""

import numpy as np
from ase import units
from ase.io import read
from typer.testing import CliRunner

from benchmarks.simulators import lammps
from oarlock.cli import app
from oarlock.integrations.ase import Calculator
from oarlock.integrations.potentials import Potential
from tests.integrations.potentials.systems import assert_close, results_of, structures

RESULTS = """
    compute energies all pe/atom
    compute stresses all stress/atom NULL virial
    compute pressure all pressure NULL virial
    thermo_style custom pe c_pressure[*]
    dump atoms all custom 1 dump id c_energies fx fy fz c_stresses[*]
    dump_modify atoms sort id format float %.17g
    run 0
    print "{totals} $(vol:%.17g)" file totals
""".format(
    totals=" ".join(
        f"$({x}:%.17g)" for x in ["pe", *(f"c_pressure[{i}]" for i in (1, 2, 3, 6, 5, 4))]
    )
)

DYNAMICS = """
    velocity all create 300 1 mom yes
    timestep 0.0001
    fix move all nve
    fix log all print 10 "$(pe:%.17g) $(ke:%.17g)" file energies screen no
    run 1000
    unfix log
"""


def export(source, folder, *options):
    done = CliRunner().invoke(app, ["export", str(source), str(folder), "--threads=1", *options])
    assert done.exit_code == 0, (done.output, done.exception)
    return folder


def check_calculator(folder, own, tolerance=1e-5):
    """Against the model's `own` calculator."""
    ours = Calculator(folder)
    for atoms in structures().values():
        names = ["energy", "forces", *["stress"] * int(atoms.pbc.all())]
        assert_close(results_of(atoms, ours, names), results_of(atoms, own, names), tolerance)


def styled(atoms, folder, scratch, ranks=1, **options):
    """The input up to its run."""
    potential, elements = Potential(folder), " ".join(sorted(set(atoms.symbols)))
    ghosts = f"comm_modify cutoff {potential.layers * potential.cutoff + 1}" * (ranks > 1)
    style = f'{ghosts}\npair_style oarlock\npair_coeff * * "{folder}" {elements}\n'
    return lammps.preamble(atoms, scratch, **options) + style


def in_lammps(script, scratch, ranks=1):
    """The results in ASE's terms. Stresses are times the volume."""
    lammps.run(script + RESULTS, scratch, ranks)
    energy, *pressure, volume = np.loadtxt(scratch / "totals")
    table = np.loadtxt(scratch / "dump", skiprows=9, ndmin=2)
    return {
        "energy": energy,
        "energies": table[:, 1],
        "forces": table[:, 2:5],
        "stress": -np.array(pressure) * units.bar * volume,
        "stresses": table[:, [5, 6, 7, 10, 9, 8]] * units.bar,
    }


def in_ase(atoms, folder):
    names = "energy", "energies", "forces", "stress", "stresses"
    found = results_of(atoms, Calculator(folder), names)
    return {name: x * atoms.cell.volume if "stress" in name else x for name, x in found.items()}


def check_lammps(folder, scratch, ranks, names=("long", "tiny"), tolerance=1e-5):
    for atoms in map(structures().get, names):
        found = in_lammps(styled(atoms, folder, scratch, ranks), scratch, ranks)
        assert_close(found, in_ase(atoms, folder), tolerance)


def check_dynamics(folder, scratch, ranks):
    """Energy is conserved, and the last forces are ASE's, after lists have been made anew."""
    atoms = structures()["triclinic"]
    script = styled(atoms, folder, scratch, ranks) + "neighbor 0.3 bin\n" + DYNAMICS
    found = in_lammps(script + "write_data last nocoeff\n", scratch, ranks)
    potential, kinetic = np.loadtxt(scratch / "energies").T
    assert len(potential) >= 100 and np.ptp(potential + kinetic) < 2e-3 * np.ptp(potential)
    last = read(scratch / "last", format="lammps-data", atom_style="atomic")
    assert_close(found, in_ase(last, folder), 1e-5)
