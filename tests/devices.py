"""The `device` fixture, and the option that chooses its devices."""

import os
import zlib

import pytest

import oarlock as ol
from oarlock.ops.dispatch.devices import usable

USUAL = ("cpu", "webgpu")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        default=[],
        metavar="NAME",
        help="run only the tests that take a device, all of them, on this one; may be repeated",
    )
    parser.addoption(
        "--share",
        type=float,
        default=1,
        metavar="FRACTION",
        help="with --device, run only this seeded share of the cases that are marked gpu_share",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "gpu_share(fraction): without --device, a GPU runs only this seeded share of the cases",
    )
    config.addinivalue_line("markers", "only_on(*names): the test is for these devices alone")
    for name in config.getoption("device"):
        try:
            ol.device(name)
        except ValueError as error:
            raise pytest.UsageError(f"--device: {error}") from None


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = [str(ol.device(name)) for name in metafunc.config.getoption("device") or USUAL]
        metafunc.parametrize("device", list(dict.fromkeys(names)), indirect=True)


def is_wanted(item, named):
    if "device" not in (fixtures := getattr(item, "fixturenames", ())):
        return not named or ("cuda" in named and "cuda" in fixtures)
    device = item.callspec.params["device"]
    only, share = map(item.get_closest_marker, ("only_on", "gpu_share"))
    if only and device not in only.args:
        return False
    if device == "cpu" or not share:
        return True
    fraction = item.config.getoption("share") if named else share.args[0]
    return zlib.crc32(item.name.encode()) < fraction * 2**32


def pytest_collection_modifyitems(config, items):
    wanted, others = [], []
    for item in items:
        (wanted if is_wanted(item, config.getoption("device")) else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = wanted


@pytest.fixture
def device(request):
    """A device's name. An error that is still pending on it fails the test that caused it."""
    try:
        name = usable(request.param)
    except RuntimeError as error:
        if (
            request.config.getoption("device")
            or os.environ.get("CI")
            or "adapter" not in str(error)
        ):
            raise
        pytest.skip(str(error))
    yield name
    ol.synchronize(name)
