"""`oarlock info`: what Oarlock sees of this computer."""

import platform
from importlib import metadata

import typer

from oarlock.backends.cpu import host
from oarlock.backends.gpu.devices import DRIVERS, driver_of
from oarlock.disk import cache
from oarlock.ops.dispatch.devices import available
from oarlock.version import __version__

_FEATURES = ("sse4.2", "avx2", "fma", "f16c", "avx512f", "neon", "sve")


def info() -> None:
    """Print versions, CPU features, threads, devices and the cache folder."""
    try:
        machine, target, devices = host.machine(), host.target(), available()
    except ValueError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    facts = {
        "oarlock": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("numpy", "llvmlite", "scipy-openblas32")},
        "cpu": f"{target.cpu} ({target.triple})",
        "features": " ".join(filter(target.has, _FEATURES)),
        "vectors": f"{machine.vector_registers} registers of {8 * machine.vector_bytes} bits",
        "cache per core": f"{machine.cache_bytes >> 10} KiB",
        "threads": machine.threads,
        "devices": " ".join(devices),
        **{name: _described(name) for name in DRIVERS},
        "kernel cache": cache.folder(),
    }
    for name, value in facts.items():
        typer.echo(f"{name:18}{value}")


def _described(device: str) -> str:
    try:
        return driver_of(device).description
    except (ImportError, RuntimeError) as error:
        return f"absent: {error}"
