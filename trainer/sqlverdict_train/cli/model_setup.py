"""For `eval`, `ask` and `prompt`: which model, how it is prompted, and on which databases."""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from sqlverdict.cli.options import note_samples
from sqlverdict.episodes import SOLUTION, EpisodeSettings
from sqlverdict.episodes.settings import MOST_TURNS
from sqlverdict.errors import InputError
from sqlverdict.evaluation.generator import Generator
from sqlverdict.samples import SAMPLE_DATABASES
from sqlverdict.server.local import with_dumps
from sqlverdict.tasks.columns import list_names
from sqlverdict.tasks.prompts import FindLimit, PromptSettings, asking_for, check_amounts
from sqlverdict.tasks.prompts.answers import without_answer_format
from sqlverdict_train.cli import startup
from sqlverdict_train.cli.prompt_limits import LazyLimit
from sqlverdict_train.config import FOLDER, DataSettings, Precision
from sqlverdict_train.config.loading import (
    bundled_names,
    load_recipe,
    with_episode_overrides,
    with_overrides,
)
from sqlverdict_train.kinds.base import expand_folder
from sqlverdict_train.libraries import require_train_extra
from sqlverdict_train.run_folder.layout import RunFolder, holds_model
from sqlverdict_train.run_folder.saved_models import (
    TrainedWith,
    locate_model,
    run_around,
    saved_settings,
    settings_of,
)

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 0.8
_MOST_SAMPLES = 256

BaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="An OpenAI-compatible server, such as http://127.0.0.1:8080/v1, on which MODEL is a "
        "name. Any key is in OPENAI_API_KEY. It needs no torch.",
    ),
]
Concurrency = Annotated[
    int, typer.Option(min=1, max=1024, help="With --base-url, the requests in flight.")
]
Deadline = Annotated[
    float, typer.Option(help="With --base-url, how long an outage is waited out, in seconds.")
]
ExtraBody = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="With --base-url, more fields for each request."),
]
PromptFrom = Annotated[
    str | None,
    typer.Option(
        metavar="RUN",
        help="Take the prompt, the [eval] settings and the databases from this run folder, model "
        "folder or recipe, so that a baseline is measured as the trained model is.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a prompt, eval or episodes key of a recipe, as in "
        "prompt.schema_style=ddl. Repeatable. "
        f"Prompt keys: {', '.join(PromptSettings.model_fields)}.",
    ),
]
Samples = Annotated[
    int,
    typer.Option(
        min=1, max=_MOST_SAMPLES, metavar="K", help="Sample K answers to a question, and vote."
    ),
]
Temperature = Annotated[
    float | None,
    typer.Option(help=f"Default: 0, which is greedy, or {_SAMPLING_TEMPERATURE} with --samples."),
]
MaxNewTokens = Annotated[
    int | None,
    typer.Option(
        min=1,
        help=f"The longest answer. {startup.AS_TRAINED} With --base-url and no recipe, the "
        "server's limit.",
    ),
]
MaxTurns = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=MOST_TURNS,
        metavar="N",
        help="Let the model query the database before it answers, in an episode of up to N turns. "
        "Default: as the model was trained, or else a single answer.",
    ),
]


@dataclass
class Setup:
    """How a model is prompted and judged, and what it was trained on."""

    trained: TrainedWith = field(default_factory=TrainedWith)
    #: Of its run or recipe. A model that was copied out of its run has none.
    data: DataSettings | None = None
    #: Whether anything has said how long an answer may be.
    has_limit: bool = False
    #: The model of its run or recipe, whose tokenizer says whether a prompt is too long.
    model: str | None = None
    #: Whether `--set` has said how long a prompt may be.
    has_max_tokens: bool = False
    #: The room that this model's own settings leave for an answer.
    _own_new_tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self._own_new_tokens = self.trained.eval.max_new_tokens

    def prompt_limit(self, *, hosted: bool = False) -> FindLimit | None:
        """Without a model loaded. One on a server gets whole prompts, unless a limit was given."""
        if not (self.model or self.has_max_tokens):
            return None
        # A longer answer is that server's affair, and must not change the prompts.
        new_tokens = self._own_new_tokens if hosted else self.trained.eval.max_new_tokens
        return LazyLimit(self.model, self.trained.prompt, new_tokens)

    def change(
        self,
        overrides: Sequence[str] | None,
        answer_in: str | None = None,
        max_turns: int | None = None,
        **flags: object,
    ) -> None:
        """`flags` are keys of `[eval]`. Those that were given win over `overrides`."""
        trained = self.trained
        given = {key: value for key, value in flags.items() if value is not None}
        before = trained.episodes
        trained.episodes, overrides = with_episode_overrides(trained.episodes, overrides or ())
        if max_turns:
            turns = {"enabled": True, "max_turns": max_turns}
            trained.episodes = trained.episodes.model_copy(update=turns)
        elif trained.episodes != before and not (trained.episodes.enabled or before.enabled):
            raise InputError("--set episodes.KEY applies only to episodes: add --max-turns N")
        prompt, settings = with_overrides(trained.prompt, trained.eval, overrides)
        keys = [*given, *(override.partition("=")[0].strip() for override in overrides or ())]
        self.has_limit |= any(key.endswith("max_new_tokens") for key in keys)
        self.has_max_tokens |= "prompt.max_tokens" in keys
        check_amounts(prompt)
        trained.eval = settings.model_copy(update=given)
        if trained.episodes.enabled:
            if answer_in not in (None, SOLUTION):
                raise InputError(f"an episode ends with {SOLUTION}: leave out --answer-in")
            trained.answer_in, trained.prompt = SOLUTION, without_answer_format(prompt)
            return
        trained.answer_in = answer_in or trained.answer_in
        is_reworded = answer_in or before.enabled or prompt != trained.prompt
        trained.prompt = asking_for(prompt, trained.answer_in) if is_reworded else prompt

    @property
    def has_own_databases(self) -> bool:
        others = set(self.trained.db_ids) - SAMPLE_DATABASES
        return bool(others or (self.data and (self.data.databases or self.data.postgres)))

    def databases(
        self, given: Sequence[Path] | None, server: str | None, named: Collection[str] = ()
    ) -> list[Path]:
        """Those given, or else the run's, or else the samples. `named` are the ids asked about."""
        if given:
            return list(given)
        data, db_ids = self.data or DataSettings(), self.trained.db_ids

        def known(paths: list[str]) -> list[Path]:
            placed = (path for path in paths if data.folder or not path.startswith(FOLDER))
            return [Path(expand_folder(data, path)) for path in placed]

        paths = with_dumps(known(data.databases), known(data.postgres))
        if server:  # They are wanted only for their column descriptions.
            return [path for path in paths if path.exists()]
        # The user's own database may have the name of a sample.
        own = {*db_ids, *(one.stem for path in paths for one in (path, *path.glob("*")))}
        wants_samples = named and SAMPLE_DATABASES.issuperset(named) and own.isdisjoint(named)
        if wants_samples or not self.has_own_databases:
            note_samples()
            return []
        if len(paths) < len(data.databases) + len(data.postgres):
            raise InputError(
                "the recipe does not say where its databases lie: give --db PATH or --server URL"
            )
        if not paths:
            raise InputError(
                f"the model was trained on {list_names(db_ids)}, not on the bundled samples, and "
                "where that lies is not known here: give --db PATH or --server URL"
            )
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(
                f"the run's database {missing[0]} is not there: give --db PATH or --server URL"
            )
        log.info("Using the run's databases: %s", ", ".join(map(str, paths)))
        return paths


def setup_from(source: str) -> Setup:
    """`source` is a run folder, even an unfinished one, a model folder or a recipe."""
    run = RunFolder(Path(source))
    if run.marker.exists() and not holds_model(run.model):
        trained, base = settings_of(run.recipe, run), run.recipe.model.name
        return Setup(trained, run.recipe.data, has_limit=True, model=base)
    if not run.path.is_dir() or (source in bundled_names() and not _is_ours(run)):
        if source not in bundled_names() and not run.path.is_file():
            raise InputError(
                f"no run, model or recipe {source!r}: give a folder that `train` wrote, a TOML "
                f"file, or one of {', '.join(bundled_names())}"
            )
        recipe = load_recipe(source)
        # A key that a recipe leaves out has today's default, unlike one that a saved run lacks.
        trained = settings_of(recipe).model_copy(update={"prompt": recipe.prompt})
        return Setup(trained, recipe.data, has_limit=True, model=recipe.model.name)
    setup = _setup_of_model(str(run.model) if run.marker.exists() else source)
    if not setup.has_limit:
        raise InputError(
            f"{source} holds no prompt settings, as it has no sqlverdict.json: name a run folder, "
            "one of its models or a recipe"
        )
    return setup


def _is_ours(folder: RunFolder) -> bool:
    return folder.marker.exists() or holds_model(folder.path)


def _setup_of_model(model: str) -> Setup:
    if not (trained := saved_settings(model)):
        return Setup()
    run = run_around(Path(model))
    if not run or not run.config.exists():
        return Setup(trained, has_limit=True, model=model)
    # An earlier release saved none.
    trained.db_ids = trained.db_ids or settings_of(run.recipe, run).db_ids
    return Setup(trained, run.recipe.data, has_limit=True, model=model)


@dataclass(frozen=True)
class Model:
    """The MODEL of a command, with the options that say how to reach it."""

    name: str
    base_url: str | None = None
    precision: Precision | None = None
    seed: int | None = None
    concurrency: int = 8
    deadline_s: float = 600
    extra_body: str | None = None

    def setup(self, prompt_from: str | None) -> Setup:
        if self.base_url is not None:
            if self.precision:
                raise InputError("--precision is for local models: leave it or --base-url out")
            if not prompt_from and _is_ours(RunFolder(Path(self.name))):
                # vLLM serves a folder under its path.
                log.info("Using the prompt settings of the folder %s, if it has any", self.name)
                is_run = RunFolder(Path(self.name)).marker.exists()
                return setup_from(self.name) if is_run else _setup_of_model(self.name)
            return setup_from(prompt_from) if prompt_from else Setup()
        if self.extra_body:
            raise InputError("--extra-body is for a model on a server: add --base-url")
        require_train_extra("A model on a server needs none of them: give --base-url.")
        own = _setup_of_model(locate_model(self.name))
        return setup_from(prompt_from) if prompt_from else own

    def opener(self, setup: Setup, *, vllm: bool = False) -> Callable[[], Generator]:
        """Local weights take long to open. A server's options are checked at once."""
        trained = setup.trained
        if self.base_url is None:
            name, seed = locate_model(self.name), self.seed or 0
            return partial(
                startup.open_generator, name, trained, self.precision, vllm=vllm, seed=seed
            )
        from sqlverdict.evaluation.hosted import HostedGenerator

        generator = HostedGenerator(
            self.name,
            self.base_url,
            max_new_tokens=trained.eval.max_new_tokens if setup.has_limit else None,
            concurrency=self.concurrency,
            deadline_s=self.deadline_s,
            seed=self.seed,
            chat_template_kwargs=trained.prompt.chat_template_kwargs,
            extra_body=self._extra_fields(),
        )
        return lambda: generator

    def prompt_limit(self, setup: Setup) -> FindLimit | None:
        """None for a local model too, whose generator has its own."""
        return None if self.base_url is None else setup.prompt_limit(hosted=True)

    def identity(self, setup: Setup) -> list[object]:
        """All that decides its replies to a prompt. Weights that were trained again differ."""
        trained, is_local = setup.trained, self.base_url is None
        limit = trained.eval.max_new_tokens if setup.has_limit or is_local else None
        asked = [limit, trained.prompt.chat_template_kwargs, self.seed or 0, self._extra_fields()]
        if trained.episodes.enabled:
            asked.append(trained.episodes.model_dump(include=set(EpisodeSettings.model_fields)))
        if not is_local or not (folder := Path(locate_model(self.name))).is_dir():
            return [self.name, is_local, self.precision, *asked]
        files = sorted(path for path in folder.iterdir() if path.is_file() and path.suffix != ".md")
        # Not the folder's other files, among which `--out` may be.
        weights = [p for p in files if p.suffix in (".safetensors", ".bin", ".jinja")]
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in weights]
        return [stamps, self.precision or trained.precision, *asked]

    def _extra_fields(self) -> Any:
        try:
            return json.loads(self.extra_body or "{}")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"--extra-body is not JSON ({error}): write it in single quotes, as in "
                "'{\"top_k\": 20}'"
            ) from None


def choose_temperature(samples: int, given: float | None) -> float:
    if samples > 1 and given == 0:
        log.warning("Warning: at --temperature 0, the %d samples are all alike", samples)
    return (_SAMPLING_TEMPERATURE if samples > 1 else 0.0) if given is None else given


def shrinking_cure(settings: PromptSettings) -> str:
    """For a prompt that a server refused as too long."""
    switch = "" if settings.shrink else "--set prompt.shrink=true "
    return f"add {switch}--set prompt.max_tokens=N to shrink prompts to what it takes"
