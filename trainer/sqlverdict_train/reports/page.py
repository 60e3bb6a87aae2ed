"""`report.html`: one file that needs no network and no scripts."""

import errno
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.reports.charts import STATUS_COLOURS, stage_charts
from sqlverdict_train.reports.drawing import MOST_POINTS, draw
from sqlverdict_train.reports.reading import table
from sqlverdict_train.reports.run import Run
from sqlverdict_train.reports.samples import held_out_samples, training_samples
from sqlverdict_train.reports.statistics import describe_seconds
from sqlverdict_train.reports.time_use import time_use

_MOST_CHARACTERS = 3000
# Control characters, lone surrogates, and the marks that reorder the text around them.
_UNSHOWABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]")


def write_page(run: Run, path: Path) -> None:
    page = _render(run).encode()
    # A name of its own: the run and a user may write the report at the same moment.
    partial = path.parent / f"report-{secrets.token_hex(8)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(page)
        partial.replace(path)
    except OSError as error:
        kind = SqlVerdictError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(
            f"cannot write {path} ({error.strerror}): "
            "write the page elsewhere with `sqlverdict report DIR --out FILE`"
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _render(run: Run) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"text": _text, "duration": _duration, "draw": draw}
    stages = [
        {
            "name": stage,
            "statistics": run.statistics(stage),
            "charts": stage_charts(stage, history, run.recipe),
            "time": time_use(history),
        }
        for stage, history in run.histories.items()
    ]
    return templates.get_template("page.html").render(
        name=run.folder.path.resolve().name,
        model=table(run.recipe, "model").get("name"),
        written=datetime.now(UTC),
        state=run.state,
        stages=stages,
        accuracy=run.accuracy_table(),
        compare=run.summary.get("compare"),
        training_samples=training_samples(run.reader, run.folder),
        held_out_samples=held_out_samples(run.reader, run.folder),
        problems=run.reader.problems,
        status_colours=STATUS_COLOURS,
        most_points=MOST_POINTS,
    )


def _text(value: object) -> str:
    """Keeps both ends of a long text: an answer, like an error's cause, comes last."""
    text = str(value)
    if (extra := len(text) - _MOST_CHARACTERS) > 0:
        half = _MOST_CHARACTERS // 2
        text = f"{text[:half]}\n[{extra:,} characters left out]\n{text[-half:]}"
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _duration(seconds: float) -> str:
    if not 60 <= seconds < timedelta.max.total_seconds():
        return describe_seconds(seconds)
    return str(timedelta(seconds=round(seconds)))
