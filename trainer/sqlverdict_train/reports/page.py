"""`report.html`: one file that needs no network and no scripts, with its charts as SVG."""

import base64
import errno
import io
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict.files import atomic_write, make_folder
from sqlverdict_train.config.sections import Training
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.reports import samples
from sqlverdict_train.reports.charts import STATUS_COLOURS, Chart, Curve, stage_charts
from sqlverdict_train.reports.reading import table
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.reports.statistics import describe_duration
from sqlverdict_train.reports.time_use import TimeUse

_MOST_CHARACTERS = 3000
# Control characters, lone surrogates, and the marks that reorder the text around them.
_UNSHOWABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]")

#: A longer curve is drawn as the means of this many runs of steps.
MOST_POINTS = 250
_MOST_MARKERS = 40
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sqlverdict",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}

Numbers = NDArray[np.float64]


def write_page(run: RunReport, path: Path) -> None:
    page = _render(run).encode()
    # A name of its own: the run and a user may write the report at the same moment.
    draft = path.parent / f"report-{secrets.token_hex(8)}.partial"
    try:
        make_folder(path.parent)
        with atomic_write(path, draft):
            draft.write_bytes(page)
    except OSError as error:
        kind = SqlVerdictError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(
            f"cannot write {path} ({error.strerror}): "
            "write the page elsewhere with `sqlverdict report DIR --out FILE`"
        ) from None


def _render(run: RunReport) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "text": _text,
        "whole": _whole,
        "duration": describe_duration,
        "draw": draw,
    }

    def time_use() -> TimeUse:
        """Called once the charts are drawn, so that a run's own report counts them."""
        begin(Part.REPORT)
        return run.time_use()

    run.time_use()  # For any problem with its file, which the page names at its top.
    stages = [
        {"name": stage, "statistics": run.statistics(stage), "charts": _charts(run, stage)}
        for stage in run.histories
    ]
    return templates.get_template("page.html").render(
        name=run.folder.path.resolve().name,
        model=table(run.recipe, "model").get("name"),
        written=datetime.now(UTC),
        state=run.state,
        stages=stages,
        held_out=run.held_out,
        shrunk=run.describe_shrunk(),
        control=run.describe_control(),
        time_use=time_use,
        samples=samples,
        overlap=run.describe_overlap(),
        compare=run.summary.get("compare"),
        training_samples=samples.training_samples(run.reader, run.folder),
        problems=run.reader.problems,
        status_colours=STATUS_COLOURS,
        most_points=MOST_POINTS,
    )


def _charts(run: RunReport, stage: Training) -> Iterable[Chart]:
    rest = run.histories[stage], run.recipe, table(run.task_counts, "validation")
    if stage == "control":  # SFT's reasons for a missing chart do not hold for it.
        return [chart for chart in stage_charts("sft", *rest) if chart.curves]
    return stage_charts(stage, *rest)


def _text(value: object) -> str:
    """Keeps both ends of a long text: an answer, like an error's cause, comes last."""
    text = str(value)
    if (extra := len(text) - _MOST_CHARACTERS) > 0:
        half = _MOST_CHARACTERS // 2
        text = f"{text[:half]}\n[{extra:,} characters left out]\n{text[-half:]}"
    return _whole(text)


def _whole(text: str) -> str:
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def draw(chart: Chart, last_step: int) -> str:
    """A `data:` address. A stage's charts all end at `last_step`, so they can be compared.

    Names stay out of the image, so that none is read as TeX or lacks a glyph.
    """
    # "default" keeps out the user's matplotlibrc, which may ask for LaTeX.
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.2, 2.4), layout="constrained")
        axes = figure.add_subplot()
        if chart.stacked:
            _stack(axes, chart.curves)
        else:
            for curve in chart.curves:
                _line(axes, curve, with_band=len(chart.curves) == 1)
        _label(axes, chart, last_step)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def thin(values: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The mean, least and greatest of each run of values, so that one spike still shows."""
    runs = np.array_split(values, min(len(values), MOST_POINTS))
    means, lows, highs = np.array([(run.mean(), run.min(), run.max()) for run in runs]).T
    return means, lows, highs


def _line(axes: Axes, curve: Curve, *, with_band: bool) -> None:
    steps, _, _ = thin(np.fromiter(curve.values, float))
    means, lows, highs = thin(np.fromiter(curve.values.values(), float))
    if with_band and len(curve.values) > MOST_POINTS:
        axes.fill_between(steps, lows, highs, color=curve.colour, alpha=0.25, linewidth=0.8)
    if curve.intervals:
        at = sorted(curve.intervals)
        ends = zip(*map(curve.intervals.__getitem__, at), strict=True)
        middles, bottoms, tops = (thin(np.array(column, float))[0] for column in (at, *ends))
        axes.vlines(middles, bottoms, tops, color=curve.colour, alpha=0.35, linewidth=2)
    marker = "o" if len(steps) <= _MOST_MARKERS else ""
    axes.plot(
        steps, means, color=curve.colour, linewidth=1.3, marker=marker, markersize=3, clip_on=False
    )


def _stack(axes: Axes, curves: list[Curve]) -> None:
    # In a mixed run, a step without SQL tasks has no shares, and must not dilute its neighbours.
    steps = sorted({step for curve in curves for step, share in curve.values.items() if share})
    _, firsts, lasts = thin(np.array(steps, float))
    edges = np.concatenate([[firsts[0] - 0.5], (lasts[:-1] + firsts[1:]) / 2, [lasts[-1] + 0.5]])
    below = np.zeros(len(firsts))
    for curve in curves:
        shares, _, _ = thin(np.array([curve.values.get(step, 0.0) for step in steps]))
        axes.stairs(below + shares, edges, baseline=below, fill=True, color=curve.colour)
        below = below + shares


def _label(axes: Axes, chart: Chart, last_step: int) -> None:
    first_step = min(1, *(min(curve.values) for curve in chart.curves))
    axes.set_xlim(first_step - 0.5, last_step + 0.5)
    axes.set_xlabel("step", labelpad=2)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if chart.is_share:
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        # Each tick in full: an offset in the corner is easily missed.
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.5g}"))
