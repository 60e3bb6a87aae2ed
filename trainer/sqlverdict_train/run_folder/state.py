"""`train.log`: the progress lines with their times, and the error that ended the run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train.run_folder.layout import RunFolder

#: How the entries begin by which a report tells how a run ended.
ERROR, STOPPED = "error: ", "Stopped. "
#: Starts the line on which a child hands over an error raised on purpose: its kind and message.
_ERROR = "sqlverdict-error: "
_KINDS = {kind.__name__: kind for kind in (InputError, ServiceError, SqlVerdictError)}


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        # A full disk is reported once, by the work that it stops.
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


@contextmanager
def logging_to(folder: RunFolder) -> Iterator[None]:
    handler = _LogFile(folder.log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger = logging.getLogger("sqlverdict_train")
    logger.addHandler(handler)
    try:
        yield
    except SqlVerdictError as error:
        # To the file alone: the command line prints the error itself.
        handler.handle(logging.makeLogRecord({"msg": f"{ERROR}{error}"}))
        raise
    except (KeyboardInterrupt, SystemExit):
        logger.info("%sThe same command resumes the run from its last checkpoint", STOPPED)
        raise
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
