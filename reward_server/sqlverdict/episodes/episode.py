"""One episode's state. It knows no model, no server and no gold query."""

from enum import StrEnum
from typing import Any

from sqlverdict.episodes.observations import UNKNOWN_VOCABULARY, Vocabulary, observation_text
from sqlverdict.episodes.settings import EpisodeSettings
from sqlverdict.episodes.turns import OBSERVATION, in_tag, read_turn
from sqlverdict.errors import InputError
from sqlverdict.protocol import Database, ExecuteResponse
from sqlverdict.verdict import TASK_FAULTS

_NO_ACTION = "Nothing was run. Put a query in sql tags to run it, or in solution tags to answer."
_LAST_TURN = "Your next turn is the last, so give your solution in it."


class Ending(StrEnum):
    ANSWERED = "answered"
    OUT_OF_TURNS = "out_of_turns"
    #: A turn reached the limit on new tokens before it gave an answer.
    CUT_OFF = "cut_off"
    #: The model's context had no room for another turn.
    OUT_OF_CONTEXT = "out_of_context"
    #: The database is unknown or cannot be read, which the reward reports as the task's fault.
    NO_DATABASE = "no_database"


class Episode:
    """Call `act` with each turn of the model, and `observe` whenever that returns a query."""

    def __init__(
        self,
        db_id: Database,
        settings: EpisodeSettings | None = None,
        vocabulary: Vocabulary = UNKNOWN_VOCABULARY,
    ) -> None:
        self.db_id, self.settings = db_id, settings or EpisodeSettings()
        self._vocabulary = vocabulary
        #: What follows the prompt: the model's turns, with an observation between each two.
        self.messages: list[dict[str, str]] = []
        self.ending: Ending | None = None
        self.turns = self.probes = self.errors = 0
        self._is_waiting = False

    @property
    def done(self) -> bool:
        return self.ending is not None

    @property
    def observation(self) -> str:
        """The user turn that the model is to get next, or nothing."""
        is_next = self.messages and self.messages[-1]["role"] == "user"
        return self.messages[-1]["content"] if is_next else ""

    @property
    def solution(self) -> str:
        """The completion to judge: the last turn, or nothing if that gave no answer."""
        return self.messages[-1]["content"] if self.ending is Ending.ANSWERED else ""

    def act(self, text: str, cut_off: bool = False) -> str | None:
        """The query to run, if the turn sends one and the model has a turn left to use it in."""
        if self.done or self._is_waiting:
            why = "has ended: start another" if self.done else "awaits a result: call observe"
            raise InputError(f"this episode {why}")
        turn = read_turn(text)
        self.messages.append({"role": "assistant", "content": turn.text})
        self.turns += 1
        if turn.is_answer:
            self.ending = Ending.ANSWERED
        elif cut_off and turn.text == text:
            self.ending = Ending.CUT_OFF
        elif self.turns >= self.settings.max_turns:
            self.ending = Ending.OUT_OF_TURNS
        elif turn.probe is None:
            self._tell(_NO_ACTION)
        else:
            self._is_waiting = True
            return turn.probe
        return None

    def observe(self, result: ExecuteResponse) -> None:
        if not self._is_waiting:
            raise InputError("this episode has sent no query: call act first")
        self._is_waiting = False
        if result.status in TASK_FAULTS:
            self.ending = Ending.NO_DATABASE
            return
        self.probes += 1
        self.errors += result.status != "ok"
        self._tell(observation_text(result, self.settings, self._vocabulary))

    def run_out_of_context(self) -> None:
        """Ends it, without the observation that the model had no room for."""
        if self.observation:
            self.messages.pop()
        self.ending = Ending.OUT_OF_CONTEXT

    def counts(self) -> dict[str, Any]:
        """`errors` are the probes that the database refused or stopped."""
        ending = self.ending and self.ending.value
        return {"turns": self.turns, "probes": self.probes, "errors": self.errors, "ending": ending}

    def _tell(self, body: str) -> None:
        text = in_tag(OBSERVATION, body)
        if self.turns + 1 == self.settings.max_turns:
            text += f"\n{_LAST_TURN}"
        self.messages.append({"role": "user", "content": text})
