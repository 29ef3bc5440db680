"""`oarlock export` and `oarlock lammps`: from a trained potential to a simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from oarlock.cli import notices
from oarlock.ir.origin import TraceError


class Format(StrEnum):
    deepmd = "deepmd"
    mace = "mace"
    nequip = "nequip"
    sevennet = "sevennet"


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


@contextmanager
def _reported() -> Iterator[None]:
    try:
        with notices.shown():
            yield
    except (OSError, TraceError, ValueError) as error:
        typer.echo(f"error: {str(error).removeprefix('export: ')}", err=True)
        raise typer.Exit(1) from None


def export(
    model: Annotated[
        str, typer.Argument(help="A file of DeePMD-kit's, MACE's, NequIP's or SevenNet's.")
    ],
    folder: Annotated[Path, typer.Argument(help="Where to write. An earlier export is replaced.")],
    target: Annotated[str, typer.Option(help="host, avx512, avx2, sse4 or aarch64.")] = "host",
    threads: Annotated[
        int | None, typer.Option(help="Tune for this many, and for 1. By default, this computer's.")
    ] = None,
    head: Annotated[str | None, typer.Option(help="Which head, branch or modality.")] = None,
    dtype: Annotated[Precision | None, typer.Option(help="Convert a MACE model.")] = None,
    kind: Annotated[
        Format | None, typer.Option("--format", help="If the suffix does not tell.")
    ] = None,
) -> None:
    """Write a trained potential as a C library, for ASE, LAMMPS and your own programs.

    PyTorch's files are pickles, which can run any code: export only those that you trust.
    """
    from oarlock.exporting.folder import check_request
    from oarlock.integrations.potentials import adapters, interface

    with _reported():
        check_request(folder, target, threads)
        found = adapters.load(model, kind and kind.value, head, dtype and dtype.value)
        interface.export_model(found, folder, target, threads)
    typer.echo(
        f"wrote {folder}: cutoff {found.cutoff:g} Å, reach {found.layers * found.cutoff:g} Å, "
        f"elements {' '.join(found.elements)}"
    )


def lammps(
    lmp: Annotated[str, typer.Option(help="Your LAMMPS's program.")] = "lmp",
    headers: Annotated[
        Path | None,
        typer.Option(
            help="Its src folder. By default its own headers, or else its release's wheel's."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default ./oarlockplugin.so.")
    ] = None,
) -> None:
    """Build `pair_style oarlock`, a plugin for your LAMMPS."""
    from oarlock.integrations.lammps import plugin

    output = output or Path()
    output = output / plugin.NAME if output.is_dir() else output
    with _reported():
        plugin.build(lmp, output, headers)
    typer.echo(f'wrote {output}; load it with: plugin load "{output.absolute()}"')
