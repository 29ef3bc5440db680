"""`pair_style oarlock`, a plugin that runs exported potentials in an unmodified LAMMPS."""
