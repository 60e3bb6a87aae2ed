"""A skyrl-gym environment: `entry_point="sqlverdict.adapters.skyrl:SqlEnv"`."""

from collections.abc import Mapping
from typing import Any

from skyrl_gym.envs.base_text_env import BaseTextEnv

from sqlverdict.adapters.labelled import client_at, default_database
from sqlverdict.client.client import DEFAULT_URL
from sqlverdict.episodes import SOLUTION, Episode, EpisodeSettings, episode_instruction, run_probes
from sqlverdict.episodes.turns import only_solutions
from sqlverdict.errors import InputError
from sqlverdict.protocol.options import FrameworkOptions, is_gap, options_among
from sqlverdict.protocol.problems import validated
from sqlverdict.tasks.labels import as_item, has_database, pay_fault, read_sample
from sqlverdict.tasks.prompts import Messages
from sqlverdict.verdict import Status


class SqlEnv(BaseTextEnv):  # type: ignore[misc]
    """One episode against a sqlverdict server. An outage raises, and is never an observation.

    `extras` is the row: a task's fields, or `db_id` and `reward_spec.ground_truth` as SkyRL-SQL
    has them. `env_config` and the keywords may set `url`, the fields of `EpisodeSettings` and
    reward options. SkyRL puts `generator.max_turns` in `extras`, and that wins.
    """

    turns: int
    _status: Status | None

    def __init__(
        self, env_config: Any = None, extras: Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        super().__init__()
        row = dict(extras or {})
        config = env_config or {}
        settings |= dict(config) if isinstance(config, Mapping) else vars(config)
        url = settings.pop("url", DEFAULT_URL)
        limits = {
            name: settings.pop(name) for name in EpisodeSettings.model_fields.keys() & settings
        }
        if not is_gap(row.get("max_turns")):
            limits["max_turns"] = row["max_turns"]
        self._settings = validated(EpisodeSettings, limits, "SqlEnv: bad setting ")
        if isinstance(spec := row.pop("reward_spec", None), Mapping):
            row["label"] = spec.get("ground_truth")
        self._task, self._options = read_sample(
            row, options_among(spec), FrameworkOptions.load(settings), "SqlEnv: the row"
        )
        self._options = self._options.model_copy(update=only_solutions(self._options.answer_in))
        self._client = client_at(url)
        if not has_database(self._task):
            self._task["db_id"] = default_database(url)
        self._db_id = as_item(self._task, "", "SqlEnv: the row").database()
        self.max_turns = self._settings.max_turns
        self._begin()

    def init(self, prompt: Messages) -> tuple[Messages, dict[str, Any]]:
        """The row's prompt, with our instruction unless it says itself how to answer."""
        self._begin()
        messages = [dict(message) for message in prompt]
        if any(SOLUTION in str(message["content"]) for message in messages):
            return messages, {}
        instruction = episode_instruction(self.max_turns)
        if messages and messages[0]["role"] == "system":
            instruction = f"{messages.pop(0)['content']}\n\n{instruction}"
        return [{"role": "system", "content": instruction}, *messages], {}

    def step(self, action: str) -> dict[str, Any]:
        episode = self._episode
        if episode.done:
            raise InputError("SqlEnv: the episode is done; call init() to begin another")
        self.turns += 1
        if (sql := episode.act(action)) is not None:
            episode.observe(*run_probes(self._client, [(self._db_id, sql)], self._settings))
        if not episode.done:
            observation = {"role": "user", "content": episode.observation}
            return {"observations": [observation], "reward": 0.0, "done": False, "metadata": {}}
        item = as_item(self._task, episode.solution, "SqlEnv")
        (result,) = self._client.reward_each([item], [self._options])
        self._status, reward = result.status, result.reward
        if reward is None:
            reward = pay_fault(item, result.status, result.detail, self._options.task_fault_reward)
        metadata = {"sql_status": result.status.value}
        return {"observations": [], "reward": reward, "done": True, "metadata": metadata}

    def get_metrics(self) -> dict[str, Any]:
        # Every status every time: SkyRL averages a key over the episodes that have it.
        shares = {f"sql_{status.value}": self._status is status for status in Status}
        return self._episode.counts() | shares

    def _begin(self) -> None:
        self._episode = Episode(self._db_id, self._settings)
        self._status = None
        self.turns = 0
