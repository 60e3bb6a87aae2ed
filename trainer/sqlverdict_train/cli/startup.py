"""How the training commands start: their shared options, their process and their model."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sqlverdict import Client
from sqlverdict.cli.output import print_note
from sqlverdict.errors import InputError
from sqlverdict.evaluation.generator import Generator
from sqlverdict.server.local import with_dumps
from sqlverdict_train.config import Precision
from sqlverdict_train.kinds import KINDS
from sqlverdict_train.kinds.base import TaskKind
from sqlverdict_train.kinds.reward_server import connect
from sqlverdict_train.libraries import require_train_extra, set_library_environment
from sqlverdict_train.run_folder.saved_models import TrainedWith
from sqlverdict_train.run_folder.storage import file_errors_explained

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KINDS)]  # Typer makes the option's choices from it.

AS_TRAINED = "Default: as in the model's recipe."
PrecisionOption = Annotated[
    Precision | None, typer.Option(help=f"The arithmetic to answer in. {AS_TRAINED}")
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        help="A run folder, for its final model; a model or LoRA adapter folder, such as "
        "RUN/sft/model or RUN/grpo/checkpoint-100; a name on the Hugging Face hub; or with "
        "--base-url, a name on that server."
    ),
]
ServerOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="A running reward server, with any key in SQLVERDICT_API_KEY. Without it, one is "
        "started.",
    ),
]


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A closed terminal, or a full disk behind `2>`, must not end the run.
        with suppress(OSError):
            print_note(record.getMessage())


def _unwind(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def training_session() -> Iterator[None]:
    require_train_extra()
    with session():
        yield


@contextmanager
def session() -> Iterator[None]:
    """Send progress to standard error, and let SIGTERM clean up child processes as Ctrl-C does."""
    set_library_environment()
    logger = logging.getLogger("sqlverdict_train")
    logger.setLevel(logging.INFO)
    with ExitStack() as undo, file_errors_explained():
        logger.addHandler(handler := _Notes())
        undo.callback(logger.removeHandler, handler)
        undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _unwind))
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            undo.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, _unwind))
        yield


def own_databases(
    server: str | None, databases: list[Path] | None, postgres: list[Path] | None
) -> list[Path]:
    if server is not None and (databases or postgres):
        flag = "--db" if databases else "--postgres"
        raise InputError(
            f"give --server or {flag}, not both: a running server has its own databases"
        )
    return with_dumps(databases, postgres)


def open_generator(
    name: str,
    trained: TrainedWith,
    precision: Precision | None,
    *,
    vllm: bool = False,
    seed: int = 0,
) -> Generator:
    """A saved model, set up as its run had it. `vllm` takes effect on a GPU."""
    from sqlverdict_train.modeling.devices import choose_device, warn_of_unused_gpu
    from sqlverdict_train.modeling.vllm_engine import generator_class

    warn_of_unused_gpu()
    on_cpu = choose_device().is_cpu
    if precision is None:
        # A model from a GPU must still answer on a CPU, which has no fp16.
        precision = "auto" if trained.precision == "fp16" and on_cpu else trained.precision
    kind = generator_class(vllm and not on_cpu)
    return kind(name, trained.prompt, trained.eval, precision, trained.share_prompts, seed)


def client_for(
    kind: TaskKind[Any, Any], server: str | None, databases: Sequence[Path]
) -> AbstractContextManager[Client | None]:
    return connect(server, databases) if kind.needs_server else nullcontext()


def check_has_database(kind: TaskKind[Any, Any], max_turns: int | None) -> None:
    if max_turns and not kind.needs_server:
        raise InputError(
            f"{kind.name} {kind.noun} have no database to query: leave out --max-turns"
        )
