"""Loops and branches that Python drives: on a GPU, or where a body has a step in NumPy.

Each body is still compiled once, as a program of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from textwrap import indent
from typing import Any

import numpy as np

from oarlock.backends import eager
from oarlock.ir.dispatch import Params
from oarlock.ir.graph import Graph, Node
from oarlock.primitives.control import Control


class Driven:
    def __init__(self, node: Node, compile: Callable[[Graph], Any]) -> None:
        assert isinstance(node.primitive, Control)
        self._primitive, self._line = node.primitive, node.line
        self._programs = list(map(compile, node.params["bodies"]))

    def __call__(self, symbols: Sequence[Any], operands: Sequence[Any], params: Params) -> Any:
        functions = [partial(_call, program, symbols) for program in self._programs]
        return self._primitive.drive(functions, eager.run, list(map(_dense, operands)), params)

    def explain(self, symbols: Sequence[Any]) -> str:
        bodies = (indent(program.explain(symbols), "  ") for program in self._programs)
        return f"{self._primitive} in Python, at {self._line}:\n" + "\nor else:\n".join(bodies)


def _dense(x: Any) -> Any:
    return np.asarray(x, order="C") if x.device == "cpu" else x


def _call(program: Any, symbols: Sequence[Any], operands: Sequence[Any]) -> Any:
    return program(list(map(_dense, operands)), symbols)
