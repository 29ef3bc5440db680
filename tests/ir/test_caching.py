"""What a second process takes from the disk cache, and what it must not."""

import json
import subprocess
import sys

import pytest

import oarlock as ol
from oarlock.ir import caching
from oarlock.ir.packing import pack
from oarlock.ir.symbolic import Scope

SCRIPT = """
import json, sys
import numpy as np
import oarlock as ol

scaled = ol.custom_op(lambda x: x * {factor}, shape_rule=lambda x: x)
w = ol.ones((3, 3), requires_grad=True)
optimizer = ol.optim.SGD([w], lr=0.5)

@ol.compile(dynamic={{"x": 0, "index": 0}})
def step(x, index):
    y = x[index] @ w
    optimizer.zero_grad()
    y.sum().backward()
    optimizer.step()
    return ol.sort(scaled(y.detach()).sum(1)), y[y > 3].sum()

x = ol.arange({rows} * 3.0).reshape(-1, 3)
found = {{"results": [y.tolist() for y in (*step(x, ol.asarray([2, 0])), w[:, 0])]}}
try:
    step(x, ol.asarray([2, 99]))
except IndexError as error:
    found["error"] = str(error)
heavy = "oarlock.kernels.lowering", "oarlock.kernels.passes", "oarlock.backends.cpu.codegen"
found["planned"] = any(name.startswith(heavy) for name in sys.modules)
print(json.dumps(found))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(folder, factor=1, rows=4, blank_lines=0):
    script = folder.with_name("script.py")
    script.write_text("\n" * blank_lines + SCRIPT.format(factor=factor, rows=rows))
    found = json.loads(subprocess.check_output([sys.executable, script]))
    assert found["results"] == [[9 * factor, 63 * factor], 63, [-2, -3, -4]]
    assert f"size {rows}" in found["error"]
    assert found["error"].endswith(f"script.py:{12 + blank_lines}")
    return found["planned"]


def test_a_warm_process_imports_neither_the_planner_nor_the_code_generator(folder):
    assert run(folder)
    for kernel in list(folder.glob("*.kernel")):
        kernel.unlink()
    assert not run(folder)
    # The user's operator, lines and exact sizes are no part of what is kept.
    assert not run(folder, factor=5, rows=5, blank_lines=3)


@pytest.mark.parametrize("kind", ["image", "schedule"])
def test_a_damaged_entry_is_rebuilt(folder, kind):
    run(folder)
    sound = {path: path.read_bytes() for path in folder.glob(f"*.{kind}")}
    for i, (path, data) in enumerate(sound.items()):
        middle = len(data) // 2
        path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :] * (i % 2))
    assert sound and run(folder)
    assert {path: path.read_bytes() for path in sound} == sound


def built(scope, build):
    return caching.built_once(".image", pack("a graph", scope), (), build)


def two_sizes(n, m):
    scope = Scope()
    return scope, scope.size("n", n), scope.size("m", m)


def test_an_entry_serves_only_where_its_estimates_are_the_same():
    def planned(*sizes):
        scope, n, m = two_sizes(*sizes)
        return built(scope, lambda: b"%d for %d" % (scope.estimate(n - m), sizes[0]))

    assert planned(200, 190) == planned(210, 200) == b"10 for 200"
    assert planned(260, 190) == b"70 for 260"
    assert planned(1010, 1000) == b"10 for 1010"


def test_an_entry_serves_only_under_the_same_assumptions():
    def planned(assumes, text):
        scope, n, m = two_sizes(200, 200)
        assert not assumes or n == m
        return built(scope, lambda: text)

    assert [planned(True, b"equal"), planned(False, b"any")] == [b"equal", b"any"]
    assert [planned(True, b""), planned(False, b"")] == [b"equal", b"any"]


def test_what_made_a_new_assumption_is_not_kept():
    for _ in range(2):
        scope, n, m = two_sizes(200, 190)
        assert built(scope, lambda n=n, m=m: b"%d" % (n > m)) == b"1"
        assert len(scope.guards) == 1


def test_a_later_assumption_does_not_reach_an_earlier_program():
    scope, n, m = two_sizes(5, 5)
    revisited = scope.moment()
    assert n == m
    with revisited():
        assert scope.resolve(m) is m and not scope.guards
    assert scope.resolve(m) is n and scope.guards


def test_explain_and_profile_plan_again_from_a_warm_cache():
    def function(x):
        return ol.tanh(x).sum(0)

    x = ol.ones((300, 8))
    cold, warm = ol.compile(function), ol.compile(function)
    assert cold.explain(x) == warm.explain(x)
    assert "tanh" in warm.explain(x) and "tanh" in str(warm.profile(x))
