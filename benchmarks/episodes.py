"""Episodes against single answers, with and without retrieved values, trained for the same time.

usage: python -m benchmarks.episodes FOLDER [SEED...]. Keep the machine idle. It can be resumed.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import check, print_table
from sqlverdict.evaluation.accuracy import measure
from sqlverdict_train.hooks.runtime.equal_time import EqualTime
from sqlverdict_train.run_folder.control import ControlTimes
from sqlverdict_train.run_folder.figures import compare_models
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.metrics import NOT_TRAINING
from sqlverdict_train.run_folder.storage import read_jsonl

STAGES = ("sft", "grpo")
SINGLE = {"single": [], "values": ["prompt.question_values=4"]}


class SameTime(EqualTime):
    """The control's clock, for any stage."""

    def __init__(self, seconds: float) -> None:
        super().__init__(ControlTimes(grpo_seconds=seconds, grpo_steps=0, grpo_timed_by="steps"))

    def on_train_end(self, *arguments: Any, **kwargs: Any) -> None:
        """The run has no control whose time it could be."""


def _train(out: Path, seed: int, settings: Sequence[str] = ()) -> RunFolder:
    options = [word for one in (f"seed={seed}", *settings) for word in ("--set", one)]
    command = [sys.executable, "-m", "sqlverdict", "train", "episodes", "--out", str(out)]
    done = subprocess.run([*command, *options], stdout=sys.stderr, check=False)
    check(done.returncode == 0, f"the run in {out} failed")
    return RunFolder(out)


def _steps(run: RunFolder, stage: str) -> list[dict[str, Any]]:
    return [one for one in read_jsonl(run.metrics) if one["stage"] == stage and "time/step" in one]


def _seconds(run: RunFolder, stage: str) -> float:
    return float(
        sum(
            step["time/step"] - sum(step.get(f"time/{name}", 0) for name in NOT_TRAINING)
            for step in _steps(run, stage)
        )
    )


def _for_as_long_as(run: RunFolder) -> list[str]:
    hooks = (
        f'{{ path = "benchmarks.episodes:SameTime", stages = ["{stage}"], '
        f"options = {{ seconds = {_seconds(run, stage):.1f} }} }}"
        for stage in STAGES
    )
    endless = [f"{stage}.{key}=2000" for stage in STAGES for key in ("max_steps", "save_steps")]
    switches = ["episodes.enabled=false", "hooks.dead_run.enabled=false"]
    return [*switches, *endless, f"hooks.custom=[{', '.join(hooks)}]"]


def _row(run: RunFolder, with_episodes: RunFolder) -> list[str]:
    records = {model: read_jsonl(run.predictions(model, "test")) for model in run.models()}
    theirs = read_jsonl(with_episodes.predictions("grpo", "test"))
    lead = compare_models(records["grpo"], theirs) if run != with_episodes else None
    return [
        run.path.name,
        *(f"{len(_steps(run, stage))} in {_seconds(run, stage):.0f} s" for stage in STAGES),
        *(f"{measure(some)['accuracy']:.1%}" for some in records.values()),
        lead.describe() if lead else "",
    ]


def main(folder: Path, seeds: Sequence[int]) -> None:
    rows, shares = [], []
    for seed in seeds:
        episodes = _train(folder / f"episodes-{seed}", seed)
        grpo = _steps(episodes, "grpo")
        shares += [step.get("time/probes", 0) / step["time/step"] for step in grpo]
        rows.append(_row(episodes, episodes))
        for name, own in SINGLE.items():
            single = _train(folder / f"{name}-{seed}", seed, [*_for_as_long_as(episodes), *own])
            rows.append(_row(single, episodes))
    print_table(["Run", "SFT steps", "GRPO steps", "Base", "SFT", "GRPO", "Episodes"], rows)
    print(f"\nProbes took at most {max(shares):.2%} of a GRPO step.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])) or [0, 1])
