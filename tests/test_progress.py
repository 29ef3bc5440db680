import os
import pty
import subprocess
import sys

import pytest

SCRIPT = """
import time
import oarlock as ol
from oarlock import progress
from oarlock.backends.cpu import assembler

progress.PATIENCE = {patience}
plan = assembler.make_plan
assembler.make_plan = lambda *args: (time.sleep(0.7), plan(*args))[1]
print(ol.compile(lambda x: x.sum())(ol.ones(3)).item())
"""


def shown(tmp_path, patience, is_terminal):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    environment = os.environ | {"OARLOCK_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    command = [sys.executable, "-c", SCRIPT.format(patience=patience)]
    assert subprocess.check_output(command, stderr=theirs, env=environment) == b"3.0\n"
    os.write(theirs, b"end")
    text = b""
    while not text.endswith(b"end"):
        text += os.read(ours, 1 << 16)
    for end in (ours, theirs):
        os.close(end)
    return text.removesuffix(b"end").decode()


def test_a_long_compile_shows_a_line_and_clears_it(tmp_path):
    text = shown(tmp_path, 0, True)
    assert "oarlock is compiling: planning" in text and text.endswith("\x1b[2K")


@pytest.mark.parametrize(("patience", "is_terminal"), [(600, True), (0, False)])
def test_a_short_compile_and_a_log_file_get_nothing(tmp_path, patience, is_terminal):
    assert shown(tmp_path, patience, is_terminal) == ""
