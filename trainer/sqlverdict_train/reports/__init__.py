"""Statistics and plots of a run. Nothing here imports torch."""

import logging
from importlib.util import find_spec
from pathlib import Path

from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config.sections import Training
from sqlverdict_train.reports.charts import is_reported
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.layout import RunFolder

log = logging.getLogger(__name__)

_PAGE_LIBRARIES = ("matplotlib", "jinja2")


class MissingLibraryError(InputError):
    """The page cannot be drawn. The statistics can still be printed."""


def save_page(run: RunReport, path: Path) -> None:
    """`page.write_page`, for a caller that may lack the libraries which it imports."""
    if missing := [name for name in _PAGE_LIBRARIES if find_spec(name) is None]:
        raise MissingLibraryError(
            "the page was not written, as it needs libraries of the train extra: "
            f"pip install {' '.join(missing)}"
        )
    from sqlverdict_train.reports.page import write_page

    write_page(run, path)


def describe_stage(folder: RunFolder, stage: Training) -> str:
    """One line: the last step, its loss or mean reward, and the steady step time."""
    return RunReport(folder).statistics(stage).describe()


def write_report(folder: RunFolder) -> None:
    """Write `report.html` as a run ends. A page that cannot be written does not fail the run."""
    try:
        save_page(RunReport(folder, wanted=is_reported), folder.report)
    except SqlVerdictError as error:
        log.warning("Warning: %s", error)
