# These need LAMMPS and the models' environments, which `make test-simulators` installs.
collect_ignore_glob = ["test_*.py"]
