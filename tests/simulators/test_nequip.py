import subprocess
import sys
from pathlib import Path

from ase.calculators.singlepoint import SinglePointCalculator
from nequip.integrations.ase import NequIPCalculator

from tests.integrations.potentials.systems import structures
from tests.simulators import checks
from tests.torch.models.test_nequip import CONFIG


def test_a_checkpoint_in_ase_and_on_two_ranks(tmp_path):
    atoms = structures()["triclinic"]
    atoms.calc = SinglePointCalculator(atoms, energy=-4200.0, forces=atoms.positions / 9)
    for name in "train.xyz", "valid.xyz":
        atoms.write(tmp_path / name)
    (tmp_path / "water.yaml").write_text(CONFIG)
    train = Path(sys.executable).with_name("nequip-train"), "-cn", "water.yaml"
    subprocess.run([*train, "trainer.max_epochs=1"], cwd=tmp_path, check=True, capture_output=True)
    folder = checks.export(tmp_path / "water.ckpt", tmp_path / "exported")
    own = NequIPCalculator._from_saved_model(
        tmp_path / "water.ckpt", chemical_species_to_atom_type_map=True
    )
    checks.check_calculator(folder, own)
    checks.check_lammps(folder, tmp_path, 2, ["long"])
