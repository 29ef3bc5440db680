# These need the environments of `make test-models`, which names each file.
collect_ignore_glob = ["test_*.py"]
