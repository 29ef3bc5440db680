"""What the package's extras install."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def requirements(extra, **system):
    """What an extra asks for on a system, with what our other extras that it names do."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, extras["optional-dependencies"][extra]):
        if needed.marker is None or needed.marker.evaluate(system):
            yield needed
            for other in needed.extras if needed.name == "oarlock" else ():
                yield from requirements(other, **system)


def test_the_mpi_extra_brings_no_library():
    assert [x.name for x in requirements("mpi")] == ["mpi4py"]


@pytest.mark.parametrize("extra", ["torch", "verify", "paddle", "test", "bench"])
def test_no_extra_pins_pytorch(extra):
    allowed = [x.specifier for x in requirements(extra) if x.name == "torch"]
    assert allowed
    assert all(version in x for x in allowed for version in ("2.11.0", "2.13.0", "2.14.1"))


@pytest.mark.parametrize(
    ("python", "machine", "has_wheel"),
    [("3.13", "x86_64", True), ("3.14", "x86_64", False), ("3.12", "aarch64", False)],
)
def test_the_tests_ask_for_paddle_only_where_it_has_a_wheel(python, machine, has_wheel):
    system = {"python_version": python, "platform_machine": machine, "sys_platform": "linux"}
    assert any(x.name == "paddlepaddle" for x in requirements("test", **system)) == has_wheel
