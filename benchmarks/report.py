"""Shows figures as a table and as a chart."""

from rich import box
from rich.table import Table

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.suite import MODELS

_CHART_TITLES = dict(
    zip(MODELS, ("Message passing", "Equivariant force field", "PINN", "Transformer block"))
)


def spelled(figure, unit):
    if figure is None:
        return "failed"
    if unit != "s":
        digits = 2 * (figure < 10 * 2**20)
        return f"{figure / 2**20:.{digits}f} MiB" if unit == "B" else f"{figure:.2f}x"
    scale, name = next(
        (pair for pair in ((1, "s"), (1e3, "ms")) if figure * pair[0] >= 0.9995), (1e6, "µs")
    )
    return f"{figure * scale:.3g} {name}"


def ratio(figures):
    """The best peer's figure over Oarlock's: above 1, Oarlock is ahead."""
    peers = [x for name, x in figures.items() if name != "oarlock" and x is not None]
    return min(peers) / figures["oarlock"] if peers and figures.get("oarlock") else None


def table(results, frameworks):
    """`results` maps each row's title to its "unit" and its "figures" by framework."""
    shown = Table("Benchmark", box=box.MARKDOWN)
    for title in (*(FRAMEWORKS[name].title for name in frameworks), "Best peer / Oarlock"):
        shown.add_column(title, justify="right")
    for title, row in results.items():
        figures, lead = row["figures"], ratio(row["figures"])
        cells = [spelled(figures[fw], row["unit"]) if fw in figures else "" for fw in frameworks]
        shown.add_row(title, *cells, "" if lead is None else f"{lead:.2f}")
    return shown


def chart(results, dtype, path):
    """Draw the time of a training step for each model that was measured."""
    from matplotlib.figure import Figure

    models = [name for name in MODELS if name in results]
    figure = Figure((7, 0.4 + 1.3 * len(models)), layout="constrained")
    figure.suptitle(f"One training step in {dtype}: shorter is faster")
    for axes, name in zip(figure.subplots(len(models), squeeze=False)[:, 0], models):
        times = results[name]["figures"]
        bars = axes.barh(
            [FRAMEWORKS[fw].title for fw in times],
            [time or 0 for time in times.values()],
            color=["#0b6e99" if fw == "oarlock" else "#b4bcc2" for fw in times],
        )
        axes.bar_label(bars, [spelled(time, "s") for time in times.values()], padding=4)
        axes.set_title(_CHART_TITLES[name], loc="left", fontsize="medium", fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path)
