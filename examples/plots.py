"""What the examples that train and then plot have in common: their options, and maps of fields."""

import argparse
import itertools
from importlib.util import find_spec
from pathlib import Path

import numpy as np


def parser_for(name, description, steps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", metavar="N", type=int, default=steps, help=f"default: {steps}")
    parser.add_argument("--plot", metavar="FILE", type=Path, help=f"default: a new {name}*.png")
    parser.set_defaults(name=name)
    return parser


def parsed(parser, arguments):
    """The options, checked before any training. By default, an earlier run keeps its plot."""
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    names = (Path(f"{options.name}{f'-{n}' * (n > 1)}.png") for n in itertools.count(1))
    options.plot = options.plot or next(path for path in names if not path.exists())
    if options.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"--plot needs a .png, .svg or .pdf file, not {options.plot}")
    if not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent}")
    if not find_spec("matplotlib"):
        parser.error("the plot needs matplotlib: install Oarlock with its extra `plot`")
    return options


def plot_fields(panels, extent, path):
    """Side by side, each under its title."""
    from matplotlib.figure import Figure

    figure = Figure((3.7 * len(panels), 3.3), layout="compressed")
    for axes, (title, values) in zip(figure.subplots(1, len(panels)), panels.items()):
        limit = np.abs(values).max()
        image = axes.imshow(
            values, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent
        )
        axes.set(title=title, xlabel="x", ylabel="y")
        figure.colorbar(image)
    figure.savefig(path)
