"""The `oarlock` command."""

import typer

from oarlock.cli import deepmd, exporting, run
from oarlock.cli.info import info
from oarlock.cli.verify import verify

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command(context_settings=run.SETTINGS, no_args_is_help=True)(run.run)
app.command(no_args_is_help=True)(exporting.export)
app.command()(exporting.lammps)
app.command()(info)
app.command()(verify)
app.add_typer(deepmd.app, name="deepmd")


@app.callback()
def main() -> None:
    """Oarlock, a tensor framework that compiles training through derivatives."""
