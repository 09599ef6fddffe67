"""The report's figures. Colours are Okabe and Ito's, and every series also has a marker of its own."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from acledbias.progress import printable

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv<>P"
_WIDTH = 4.4
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "acledbias",
    "text.parse_math": False,
    "font.size": 8.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "legend.frameon": False,
    "lines.markersize": 4,
}
Drawing = Callable[[], Figure]


def render(draw: Drawing, formats: tuple[str, ...]) -> dict[str, bytes]:
    images = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support"
        )  # An SVG uses the reader's fonts.
        figure = draw()
        for kind in formats:
            buffer = io.BytesIO()
            figure.savefig(
                buffer, format=kind, dpi=200, metadata={"Date": None, "Creator": None} if kind == "svg" else None
            )
            images[kind] = buffer.getvalue()
    return images


def _label(text: object, width: int = 24) -> str:
    text = printable(" ".join(str(text).split()))
    lines = textwrap.wrap(text, width)
    return "\n".join(lines) if len(lines) < 3 else f"{text[: width - 1]}…\n{text[-width:]}"


@contextmanager
def _canvas(height: float, left: float = 0.6, legend: int = 0) -> Iterator[Axes]:
    """Margins are in inches and fixed, since measuring text would triple the time."""
    columns = 3 if legend == 3 else 2
    top = 0.1 + 0.28 * -(-legend // columns)
    figure = Figure((_WIDTH, height + top + 0.5))
    axes = figure.add_axes(
        (left / _WIDTH, 0.5 / (height + top + 0.5), 1 - (left + 0.2) / _WIDTH, height / (height + top + 0.5))
    )
    yield axes
    if legend:
        lines = [line for line in axes.get_lines() if line.get_gid()]
        figure.legend(
            lines,
            [str(line.get_gid()) for line in lines],
            loc="upper center",
            ncols=columns,
            borderpad=0,
            columnspacing=1,
        )


def _series(rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame, dict[str, Any]]]:
    for at, ((name,), own) in enumerate(rows.group_by("series", maintain_order=True)):
        yield (
            at,
            own,
            {"color": _COLOURS[at % len(_COLOURS)], "marker": _MARKERS[at % len(_MARKERS)], "gid": _label(name)},
        )


def _percent(axis: Any, signed: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: (f"{100 * value:+g}" if value else "0") if signed else f"{100 * value:g}%")
    )


def intervals(rows: pl.DataFrame, title: str, *, signed: bool = False, reference: float | None = None) -> Figure:
    """`estimate` with its interval, one line for each `name` and one colour for each `series`."""
    names, count = rows["name"].unique(maintain_order=True).to_list(), rows["series"].n_unique()
    with _canvas(max(0.7, len(names) * max(0.3, 0.12 * count + 0.08)), left=1.75, legend=count * (count > 1)) as axes:
        if signed or reference is not None:
            axes.axvline(reference or 0, color="#999999", linewidth=0.8, linestyle="-" if signed else "--")
        for at, own, style in _series(rows):
            y = np.array([names.index(name) for name in own["name"]]) + (at - (count - 1) / 2) * 0.7 / max(count, 2)
            axes.hlines(y, own["ci_low"].to_numpy(), own["ci_high"].to_numpy(), color=style["color"], linewidth=1.4)
            axes.plot(own["estimate"].to_numpy(), y, linestyle="", **style)
        axes.set_yticks(range(len(names)), map(_label, names))
        axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=title)
        axes.tick_params(axis="y", length=0)
        if not signed:
            axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
        _percent(axes.xaxis, signed)
    return axes.figure  # type: ignore[return-value]


def curves(rows: pl.DataFrame, x_title: str, y_title: str, *, diagonal: bool = False, markers: bool = True) -> Figure:
    """`estimate` against `x`, with a band for its interval."""
    with _canvas(2.2, left=0.7, legend=rows["series"].n_unique()) as axes:
        if diagonal:
            axes.plot([0, 1], [0, 1], color="#999999", linewidth=0.8, linestyle="--")
        for at, own, style in _series(rows):
            x, estimate, low, high = (
                column.to_numpy() for column in own.sort("x").select("x", "estimate", "ci_low", "ci_high")
            )
            axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)
            if not markers:
                style.update(marker="", linestyle=("-", "--", ":")[at % 3])
            axes.plot(x, estimate, linewidth=1.2, **style)
        axes.set(xlim=(-0.02, 1.02), xlabel=x_title, ylabel=y_title, **({"ylim": (-0.02, 1.02)} if diagonal else {}))
        _percent(axes.xaxis)
        _percent(axes.yaxis)
    return axes.figure  # type: ignore[return-value]


def confusion(rows: pl.DataFrame, codes: tuple[str, ...]) -> Figure:
    """Counts, shaded by their share of the gold label's events."""
    true = [code for code in codes if code in rows["term"]]
    given = [*codes, *set(rows["versus"]) - set(codes)]
    shares = np.zeros((len(true), len(given)))
    with _canvas(0.3 * len(true) + 0.2) as axes:
        for term, versus, count, total in rows.select("term", "versus", "estimate", "n").iter_rows():
            y, x = true.index(term), given.index(versus)
            shares[y, x] = count / total
            if count:
                axes.text(
                    x, y, f"{count:,.0f}", ha="center", va="center", color="white" if count > 0.55 * total else "black"
                )
        axes.pcolormesh(range(len(given)), range(len(true)), shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
        axes.set_xticks(range(len(given)), (_label(code, 7) for code in given))
        axes.set_yticks(range(len(true)), (_label(code, 4) for code in true))
        axes.set(ylim=(len(true) - 0.5, -0.5), xlabel="The model's label", ylabel="Gold label")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return axes.figure  # type: ignore[return-value]
