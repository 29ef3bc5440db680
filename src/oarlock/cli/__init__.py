"""The `oarlock` command."""

import typer

from oarlock.cli.info import info

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command()(info)


@app.callback()
def main() -> None:
    """Oarlock, a tensor framework that compiles training through derivatives."""
