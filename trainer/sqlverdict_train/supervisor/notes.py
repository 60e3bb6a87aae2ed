"""What a run says as it starts: things that are allowed, and may not be what was meant."""

import logging
from collections.abc import Iterable

from sqlverdict_train.config import Recipe
from sqlverdict_train.config.loading import is_bundled
from sqlverdict_train.kinds import SQL
from sqlverdict_train.run_folder.changes import describe_update

log = logging.getLogger(__name__)

#: A logging level and a text.
Note = tuple[int, str]

_CURE = "add --set data.databases=PATH, or give --server URL"


def notes_at_start(recipe: Recipe, asked: Recipe, server: str | None) -> list[Note]:
    """`recipe` is the one that runs, which may be an earlier version of the one `asked` for."""
    notes = [(logging.INFO, update)] if (update := describe_update(recipe, asked)) else []
    notes += [(logging.WARNING, f"Warning: {warning}") for warning in recipe.warnings()]
    has_own = server or recipe.data.databases or recipe.data.postgres
    if not (sources := SQL.sources(recipe)) or has_own:
        return notes
    if own := [SQL.key(name) for name, source in sources.items() if not is_bundled(source)]:
        text = (
            f"Warning: your tasks in {', '.join(dict.fromkeys(own))} are judged on the bundled "
            f"sample database `shop`, since data.databases is empty. For your own, {_CURE}."
        )
        return [*notes, (logging.WARNING, text)]
    text = f"Using the bundled sample database `shop`. For your own, {_CURE}."
    return [*notes, (logging.INFO, text)]


def say(notes: Iterable[Note]) -> None:
    for level, text in notes:
        log.log(level, "%s", text)
