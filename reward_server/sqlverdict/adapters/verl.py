"""verl's custom reward functions: `path=pkg://sqlverdict.adapters.verl`."""

from collections.abc import Mapping
from typing import Any

from sqlverdict.adapters.labelled import judge_each
from sqlverdict.adapters.tool_calls import final_answer
from sqlverdict.client.client import DEFAULT_URL
from sqlverdict.episodes.turns import only_solutions
from sqlverdict.protocol.options import FrameworkOptions
from sqlverdict.tasks.columns import FIELDS, plain_name
from sqlverdict.tasks.labels import pay_fault
from sqlverdict.verdict import Status

# verl adds these when a reward model is configured too.
_VERL_KEYWORDS = ("reward_router_address", "reward_model_tokenizer")
# The end of `SqlTool`'s reply, and of any tool's in a chat template of the Hermes kind.
_ENDS_OF_A_REPLY = ("</observation>", "</tool_response>")
_BESIDE_LABEL = frozenset(map(plain_name, (*FIELDS["db_id"], "db_sql", "ordered")))


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    *,
    url: str = DEFAULT_URL,
    **options: Any,
) -> dict[str, float | str]:
    """Pays one sample. `url` and the reward options come from verl's `reward_kwargs`.

    `ground_truth` is the label; the database, `ordered` and a sample's options may also stand in
    `extra_info`. An outage raises, and so does a task's fault unless `task_fault_reward` is set.
    """
    chosen = FrameworkOptions.load(
        {name: value for name, value in options.items() if name not in _VERL_KEYWORDS}
    )
    beside = {
        name: value
        for name, value in (extra_info or {}).items()
        if plain_name(str(name)) in _BESIDE_LABEL
    }
    label = beside | {"label": ground_truth, "extra_info": extra_info}
    ((item, result, own),) = judge_each(url, [label], [solution_str], chosen, extra_info)
    score = result.reward
    if score is None:
        score = pay_fault(item, result.status, result.detail, own.task_fault_reward)
    # The same keys every time: verl takes a batch's keys from its first sample.
    return {
        "score": score,
        "acc": float(result.status is Status.MATCH),
        "task_fault": float(result.reward is None),
        "sql_status": result.status.value,
        **({"unchecked": float(result.is_unchecked)} if chosen.variants else {}),
    }


def compute_episode_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, float | str]:
    """As `compute_score`, for an episode with `SqlTool`: only its last turn's `<solution>` counts.

    verl gives the whole episode as one text, with the tool's replies in it.
    """
    options |= only_solutions(options.get("answer_in"))
    last_turn = solution_str
    for end in _ENDS_OF_A_REPLY:
        last_turn = last_turn.rpartition(end)[2]
    return compute_score(data_source, final_answer(last_turn), ground_truth, extra_info, **options)
