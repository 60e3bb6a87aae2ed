"""`sqlverdict report`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from sqlverdict.cli.options import AsJson
from sqlverdict.cli.output import print_note, print_result
from sqlverdict.errors import InputError
from sqlverdict_train.cli.figures import print_held_out, print_remarks, print_wrapped
from sqlverdict_train.reports import MissingLibraryError, save_page
from sqlverdict_train.reports.charts import is_reported
from sqlverdict_train.reports.run_report import RunReport, check_run_folder
from sqlverdict_train.reports.statistics import describe_duration
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import file_errors_explained

_WINDOW = "The steps behind {}'s mean step time. Default: as in the run's recipe, else {}."


def report(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A run folder: finished, still going or crashed.")
    ],
    sft_window: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help=_WINDOW.format("SFT", "51-100"))
    ] = None,
    grpo_window: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help=_WINDOW.format("GRPO", "6-15"))
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the page here, in place of DIR/report.html."),
    ] = None,
    html: Annotated[bool, typer.Option(help="Write the page. With --no-html, only print.")] = True,
    as_json: AsJson = False,
) -> None:
    """Print a run's statistics, and write its report.

    report.html has the failures, the curves, the timing and sample completions.
    """
    windows = {"sft": _window("sft", sft_window), "grpo": _window("grpo", grpo_window)}
    if out and not html:
        raise InputError("give --out or --no-html, not both")
    # This also keeps a slip from writing over one of the run's own files.
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out}: name a file that ends in .html")
    folder = RunFolder(directory)
    with file_errors_explained():
        check_run_folder(folder)
        run = RunReport(folder, windows, is_reported) if html else RunReport(folder, windows)
        if as_json:
            print_result(json.dumps(run.as_json()))
        else:
            _print_statistics(run)
        if html:
            _write_page(run, out)
    for problem in run.reader.problems:
        print_note(f"Note: {problem}")


def _window(stage: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,15})\s*[-:,]\s*(\d{1,15})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(
            f"--{stage}-window {text}: expected FIRST-LAST with 1 <= FIRST <= LAST, such as 6-15"
        )
    return [int(found[1]), int(found[2])]


def _print_statistics(run: RunReport) -> None:
    print_result(run.state.describe())
    if run.state.error:
        print_result(f"{run.state.error_label}: {run.state.error}")
    for line in [run.statistics(s).describe() for s in run.histories] or ["No step is recorded."]:
        print_result(line)
    if (time := run.time_use()).seconds:
        stages = (f"{name} {describe_duration(seconds)}" for name, seconds, _ in time.rows())
        lost = f" Of this, {describe_duration(time.lost)} was lost, or done again." * bool(
            time.lost
        )
        print_wrapped(
            f"Time: {describe_duration(time.total)}. {'; '.join(stages)}.{lost} {time.note}"
        )
    if run.held_out:
        print_result("")
        print_held_out("Held-out accuracy", run.held_out, with_failures=True)
    print_remarks(run)


def _write_page(run: RunReport, out: Path | None) -> None:
    try:
        save_page(run, path := out or run.folder.report)
        print_note(f"The report is in {path}")
    except MissingLibraryError as error:
        if out:
            raise
        print_note(f"Note: {error}")
