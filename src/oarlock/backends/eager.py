"""Runs each primitive as it is bound, when nothing is being recorded."""

from collections.abc import Sequence
from typing import Any

from oarlock.backends import numpy
from oarlock.ir.dispatch import Context, Params
from oarlock.ir.graph import Node, escaped
from oarlock.ir.primitive import Primitive


def run(primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
    for x in operands:
        if type(x) is Node:
            raise escaped(x)
    return numpy.run(primitive, operands, params)


Context.run = run
