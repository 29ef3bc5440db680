"""Exported potentials in ASE and in LAMMPS, against the models' own calculators."""
