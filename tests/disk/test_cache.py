import os
import signal
import subprocess
import sys

import pytest

from oarlock.disk import cache

KEY = "ab" * 31 + "01"
SCRIPT = """
import oarlock as ol
print(ol.compile(lambda x: (x * 3).sum())(ol.arange(5.0)).item())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once():
    assert cache.fetch(KEY, lambda: b"first") == cache.fetch(KEY, lambda: b"second") == b"first"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.fetch(KEY, lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch(KEY, lambda: b"second") == cache.fetch(KEY, lambda: b"third") == b"second"


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert cache.fetch(KEY, lambda: b"built") == b"built"


@pytest.mark.parametrize("is_nameless", [hasattr(os, "O_TMPFILE"), False])
def test_a_killed_writer_leaves_nothing_for_long(folder, is_nameless):
    program = f"""if True:
        import os, resource, signal
        from oarlock.disk import cache
        if not {is_nameless}:
            vars(os).pop("O_TMPFILE", None)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        cache.fetch("01", lambda: bytes(1000))
    """
    assert subprocess.run([sys.executable, "-B", "-c", program]).returncode == -signal.SIGXFSZ
    left = list(folder.iterdir())
    assert len(left) == (0 if is_nameless else 1)
    for partial in left:
        os.utime(partial, (0, 0))
    cache.fetch(KEY, lambda: b"built")
    (entry,) = folder.iterdir()
    assert (entry.name, entry.stat().st_mode & 0o777) == (f"{KEY}.kernel", 0o600)


def test_pruning_keeps_the_latest_and_spares_other_files(folder):
    for i in range(1, 5):
        cache.fetch(f"{i:x}", lambda: bytes(968))
        os.utime(folder / f"{i:x}.kernel", (i, i))
    (folder / "notes.txt").write_bytes(bytes(5000))
    cache.fetch("1", bytes)
    cache.prune(2000)
    assert sorted(path.name for path in folder.iterdir()) == ["1.kernel", "4.kernel", "notes.txt"]


def test_a_new_process_loads_machine_code_and_rebuilds_what_is_truncated(folder):
    def run():
        assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "30.0\n"
        return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}

    first = run()
    assert first and run() == first
    for path, (_, data) in first.items():
        path.write_bytes(data[: len(data) // 2])
    assert {path: data for path, (_, data) in run().items()} == {
        path: data for path, (_, data) in first.items()
    }
