"""Runs a test twice. Its argument `run` turns a function into itself, and then compiles it."""

import pytest

import oarlock as ol


def eagerly(function, *, dynamic=None):
    return function


def compiled(function, *, dynamic=None):
    return ol.compile(function, dynamic=dynamic)


both_modes = pytest.mark.parametrize("run", [eagerly, compiled], ids=["eager", "compiled"])
