"""Type checkers know `Tensor`'s methods, from declarations that match what is attached."""

import ast
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import oarlock as ol

ROOT = Path(__file__).parents[3]
GENERATOR = runpy.run_path(str(ROOT / "tools/declare_methods.py"))
STUB = GENERATOR["STUB"]

RIGHT = """\
from typing import assert_type

import numpy as np

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import Tensor

x = ol.ones(2, 3, requires_grad=True)
assert_type(x, Tensor)
assert_type((2 * x + np.ones(3, np.float32)) @ x.T / 3, Tensor)
assert_type(-x[0] ** 2 > 0, Tensor)
assert_type(x == 1, Tensor)
assert_type(x.sum(dim=1, keepdim=True).sqrt().float().to("cpu"), Tensor)
assert_type(x.reshape(3, 2).softmax(dim=0).unsqueeze(dim=0).mean(axis=1), Tensor)
assert_type(x.sub(other=1, alpha=2).pow(exponent=2).clamp(min=0), Tensor)
assert_type(x.split(1), tuple[Tensor, ...])
assert_type(x.topk(2).indices, Tensor)
assert_type(x.median(), Tensor)
assert_type(x.median(dim=1).values, Tensor)
assert_type(x.nonzero(as_tuple=True), tuple[Tensor, ...])
assert_type(x.stride(0) + x.dim() + len(x) + x.size, int)
assert_type(x.requires_grad, bool)
assert_type(x.device.type, str)
assert_type([row for row in x], list[Tensor])
assert_type(ol.cat([x, x], dim=1), Tensor)
assert_type(ol.exp(x.detach(), out=ol.empty(2, 3)), Tensor)
assert_type(ol.where(x > 0, x, 0.0), Tensor)
assert_type(ol.linalg.vector_norm(F.relu(x), axis=1), Tensor)
x.sum().backward()
assert_type(x.grad, Tensor | None)
weight = ol.nn.Parameter(x)
weight.requires_grad = False
weight -= 0.1 * x.detach()
assert_type(weight.mul_(2), ol.nn.Parameter)
print(x.size(0), x.size()[1], x.detach().numpy().ndim)
"""
WRONG = {
    "x.summ()": "attr-defined",
    "x.exp().shpe": "attr-defined",
    "x.sum(dimension=1)": "call-arg",
    "x.add()": "call-arg",
    "x.sum('rows')": "arg-type",
    "x + 'text'": "operator",
    "count: int = x.sum()": "assignment",
    "x.is_leaf = True": "misc",
    "ol.summ(x)": "attr-defined",
    "ol.exp(x, x)": "call-overload",
}


def mypy(*arguments):
    """The file, the line and the code of each error."""
    options = "--follow-imports=silent", f"--cache-dir={os.devnull}"
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
    )
    assert re.search(r"^(Success|Found \d+ errors?.*checked)", done.stdout, re.MULTILINE), done
    return re.findall(r"^(.*):(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)


def test_the_declarations_are_current():
    written = STUB.read_text(encoding="utf-8").splitlines()
    assert written == GENERATOR["stub"]().splitlines(), "run make generate"


def test_exactly_the_real_members_are_declared():
    def defined(source):
        statement = ast.parse(source).body[-1]
        return {node.name for node in statement.body if isinstance(node, ast.FunctionDef)}

    real = {k for k, x in vars(ol.Tensor).items() if callable(x) or isinstance(x, property)}
    declared = defined(STUB.read_text(encoding="utf-8"))
    assert declared == real - defined(inspect.getsource(ol.Tensor))


def test_mypy_passes_right_calls_and_refuses_wrong_ones(tmp_path):
    exec(RIGHT, {})
    (program := tmp_path / "program.py").write_text(RIGHT + "\n".join(WRONG))
    found = [(int(line), code) for _, line, code in mypy(program)]
    assert found == list(enumerate(WRONG.values(), start=RIGHT.count("\n") + 1))


def test_the_layers_beneath_the_operators_call_none(tmp_path):
    (bare := tmp_path / "bare.pyi").write_text("class Methods: ...\n")
    lower = [STUB.parents[1] / name for name in ("autodiff", "sharding", "tensor", "ops/dispatch")]
    assert mypy("--shadow-file", STUB, bare, *lower) == []


def test_the_package_is_marked_as_typed():
    assert Path(ol.__file__).with_name("py.typed").is_file()
