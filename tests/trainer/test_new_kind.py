"""A third kind of task is one class, one recipe table and one line in the registry."""

import json
from pathlib import Path
from typing import ClassVar
from unittest.mock import Mock

import pytest

import sqlverdict
import sqlverdict_train
from sqlverdict_train.cli.ask import ask_generator
from sqlverdict_train.cli.evaluate import Plan, evaluate_generator
from sqlverdict_train.cli.evaluate import evaluate as eval_command
from sqlverdict_train.config import Recipe, loading
from sqlverdict_train.config.sections import Section
from sqlverdict_train.kinds import KINDS
from sqlverdict_train.kinds.base import Question, ShownAnswer, TaskKind
from sqlverdict_train.reports import write_report
from sqlverdict_train.rewards.completions import text_of
from sqlverdict_train.run_folder.integrity import check_files, summarise
from sqlverdict_train.run_folder.saved_models import saved_settings
from sqlverdict_train.run_folder.storage import read_jsonl, write_json
from tests.trainer.generators import Scripted

WORDS = ["stop", "drawer"]


class MirrorSettings(Section):
    train: str = ""
    validation: str = ""
    test: str = ""
    request: str = "Reverse"


class WithMirror(Recipe):
    mirror: MirrorSettings = MirrorSettings()


def mirrored(completions, backwards, **columns):
    pairs = zip(completions, backwards, strict=True)
    return [gold and float(text_of(completion) == gold) for completion, gold in pairs]


class MirrorKind(TaskKind):
    """Spell a word backwards."""

    name = table = "mirror"
    blank: ClassVar = {"backwards": None}
    own_statuses = ("misspelt",)
    progress_metric = "rewards/mirrored/mean"

    def read(self, source, split, columns):
        return Path(source).read_text().split()

    def holds(self, source):
        return source.endswith(".words")

    def saved_settings(self, recipe):
        return {"mirror_request": recipe.mirror.request}

    def example(self, task, context):
        prompt = [{"role": "user", "content": f"{context.saved['mirror_request']} {task}"}]
        return {"prompt": prompt, "question": task, "db_id": "", "backwards": task[::-1]}

    def sft_target(self, example, answer_in):
        return [{"role": "assistant", "content": example["backwards"]}]

    def rewards(self, recipe, client):
        return [(mirrored, 2.0)]

    def judge(self, examples, completions, client, options):
        golds = [example["backwards"] for example in examples]
        return [
            {"status": "match" if reward else "misspelt", "reward": reward, "backwards": gold}
            for reward, gold in zip(mirrored(completions, golds), golds, strict=True)
        ]

    def gold(self, record):
        return f"{record['backwards']}, of course"

    def prompt(self, question, context):
        return self.example(question.text, context)["prompt"]

    def show(self, question, context, completions, options):
        return ShownAnswer({"word": completions[0]}, completions[0].upper())


@pytest.fixture
def words(monkeypatch, tmp_path):
    """Registers the kind, and makes a file of its tasks in the current folder."""
    monkeypatch.setitem(KINDS, "mirror", MirrorKind())
    monkeypatch.setattr(loading, "Recipe", WithMirror)
    monkeypatch.chdir(tmp_path)
    Path("some.words").write_text("\n".join(WORDS))
    return [f"mirror.{split}=some.words" for split in ("train", "validation", "test")]


@pytest.mark.slow
def test_it_trains_beside_the_others_and_is_reported(words, prepared, client, capsys):
    from sqlverdict_train.stages import evaluate, grpo, sft

    Path("sums.jsonl").write_text(json.dumps({"question": "Twice 2?", "answer": "2*2=4\n#### 4"}))
    keys = ["gsm8k.train=sums.jsonl", "gsm8k.test=sums.jsonl", "data.test=", "mirror.request=Turn"]
    keys += ["sft.per_device_train_batch_size=7", "sft.max_steps=40", "eval.max_new_tokens=8"]
    keys += ["grpo.max_steps=1", "grpo.num_generations=2", "grpo.per_device_train_batch_size=14"]
    folder = prepared(*words, *keys, "grpo.temperature=0.1", "hooks.validation.enabled=true")
    assert folder.recipe.mirror.train == str(Path("some.words").resolve())
    for stage in (sft, grpo, evaluate):
        stage.run(folder, client)
    check_files(folder)

    step = read_jsonl(folder.metrics)[-1]
    assert (step["rewards/mirrored/mean"], step["validation/accuracy"]) == (1, 1)
    assert {"rewards/sql/mean", "rewards/gsm8k_accuracy/mean"} < step.keys()
    summary = summarise(folder)
    assert list(summary["scores"]) == ["test", "test/gsm8k", "test/mirror"]
    own = summary["scores"]["test/mirror"]
    assert (own["base"]["statuses"], own["grpo"]["statuses"]) == ({"misspelt": 2}, {"match": 2})
    write_json(folder.summary, summary)
    write_report(folder)
    assert "reward, of course" in folder.report.read_text()

    eval_command(str(folder.path), "some.words")
    assert "Accuracy: 100.0% (2/2)" in capsys.readouterr().out
    trained, model = saved_settings(str(folder.model)), Scripted(lambda prompt: "pots")
    assert trained.kinds == ["sql", "gsm8k", "mirror"]
    assert ask_generator(lambda: model, trained, KINDS["mirror"], Question("stop")).text == "POTS"
    assert model.prompts == [[{"role": "user", "content": "Turn stop"}]]
    result = evaluate_generator(lambda: model, trained, KINDS["mirror"], "words", WORDS, Plan())
    assert [record["status"] for record in result.records] == ["match", "misspelt"]


@pytest.mark.parametrize("needs_server", [True, False])
def test_the_servers_options_apply_to_any_kind_that_needs_it(
    words, needs_server, monkeypatch, caplog
):
    from sqlverdict_train.hooks.runtime.recording import count_unchecked
    from sqlverdict_train.stages.prepare import _check_mark

    monkeypatch.setattr(MirrorKind, "needs_server", needs_server)
    _check_mark([{"kind": "mirror", "prompt": [{"content": "Reverse stop"}]}], "<sql>", "train")
    assert ("reward.answer_in" in caplog.text) is needs_server

    run = Mock()
    run.folder.recipe = loading.load_recipe("smoke", [*words, "data.train=", "reward.variants=1"])
    count_unchecked(run, Mock(samples=[]))
    assert run.count.called is needs_server


def test_only_its_own_modules_name_gsm8k():
    roots = [Path(package.__file__).parent for package in (sqlverdict, sqlverdict_train)]
    naming = {
        path.relative_to(root.parent).as_posix().removeprefix("sqlverdict_train/")
        for root in roots
        for path in root.rglob("*.py")
        if "gsm8k" in path.read_text().lower()
    }
    kind, registry = {"kinds/gsm8k.py"}, {"kinds/__init__.py"}
    rewards = {"rewards/gsm8k.py", "rewards/__init__.py"}
    table = {"config/sections.py", "config/__init__.py"}
    assert naming == kind | registry | rewards | table
