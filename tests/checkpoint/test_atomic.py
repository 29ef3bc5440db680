import os
import resource
import signal
import subprocess
import sys

import pytest

import oarlock as ol

LIMIT = 10_000  # bytes in a file


@pytest.fixture(params=["nameless", "named"])
def path(request, tmp_path, monkeypatch):
    """An earlier checkpoint, on a system with or without nameless files."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    ol.save("earlier", tmp_path / "run[1]")
    return tmp_path / "run[1]"


def test_a_write_that_runs_out_of_room(path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"save: File too large: .*run\[1\]"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, before[1]))
        try:
            ol.save(ol.ones(LIMIT), path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert ol.load(path) == "earlier"
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_in_the_middle_of_a_write(path):
    is_nameless = hasattr(os, "O_TMPFILE")
    program = f"""if True:
        import os, resource, signal, sys
        import oarlock as ol
        if not {is_nameless}:
            vars(os).pop("O_TMPFILE", None)
        x = ol.ones({LIMIT})
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({LIMIT}, {LIMIT}))
        ol.save(x, sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-B", "-c", program, path]).returncode == -signal.SIGXFSZ
    assert ol.load(path) == "earlier"
    left = set(path.parent.iterdir()) - {path}
    assert [x.stat().st_size for x in left] == ([] if is_nameless else [LIMIT])
    ol.save("soon", path)
    for partial in left:
        os.utime(partial, (0, 0))  # it is still there, since its writer might have been alive
    ol.save("later", path)
    assert list(path.parent.iterdir()) == [path]


def test_links_and_modes_are_kept(path):
    link, plain = path.with_name("latest"), path.with_name("plain")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    link.symlink_to(path.name)
    path.chmod(0o640)
    ol.save("later", link)
    assert (link.is_symlink(), ol.load(path), path.stat().st_mode & 0o777) == (True, "later", 0o640)


def test_a_read_only_file_is_kept(path):
    path.with_name("latest").symlink_to(path.name)
    path.chmod(0o444)
    for name in (path, path.with_name("latest")):
        with pytest.raises(PermissionError, match=f"read-only.*{name.name[:3]}"):
            ol.save("later", name)
    assert ol.load(path) == "earlier"


def test_only_files_are_replaced(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    for other in (pipe, path.parent):
        with pytest.raises(OSError, match="not a regular file"):
            ol.save(1, other)
    with pytest.raises(FileNotFoundError, match="absent/run'"):
        ol.save(1, path.with_name("absent") / "run")
