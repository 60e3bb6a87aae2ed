"""A user's own hooks, and the recipe's `[hooks]` tables."""

import re
import tomllib
from pathlib import Path

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.config.hooks import CustomHook, HookSettings
from sqlverdict_train.config.loading import load_recipe, recipe_keys
from sqlverdict_train.hooks.runtime.selection import check_hooks
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.trainer.hooks.training import custom, probe, same
from tests.trainer.manual import documented_keys, manual_page

MANUAL = manual_page("hooks")


def test_a_hook_gets_every_event_of_a_step_in_order(grpo, validated):
    run = grpo(*validated, "hooks.validation.every_steps=1", custom(probe("Events"))).fit()
    seen = run.hook("Events").seen
    expected = (
        "train_begin epoch_begin step_begin rollouts pre_optimizer_step optimizer_step step_end "
        "evaluate log save epoch_end"
    )
    assert seen[:11] == [f"on_{event}" for event in expected.split()]
    assert seen[-1] == "on_train_end"


@pytest.mark.parametrize("event", ["on_step_begin", "on_step_end", "on_log"])
def test_a_hook_can_save_and_stop_and_the_step_is_finished_first(stage_of, event):
    halves = ("sft.per_device_train_batch_size=2", "sft.gradient_accumulation_steps=2")
    options = (*halves, "sft.lr_scheduler_type=constant")
    flags = "{should_save=true, should_training_stop=true}"
    deciding = custom(probe("Decide", f'{{step=2, event="{event}", flags={flags}}}'))
    run = stage_of("sft", *options, deciding).fit()
    assert run.checkpoints == [2]
    assert [line["step"] for line in run.lines] == [1, 2]
    assert same(run.weights(), stage_of("sft", *options, "sft.max_steps=2").fit().weights())


def test_a_hook_runs_only_in_its_stages(stage_of):
    entry = '{ path = "tests.trainer.hooks.probes:Count", stages = "grpo" }'
    assert stage_of("sft", "sft.max_steps=1", custom(entry)).fit().column("count") == {}


def test_a_plain_callback_beside_its_helper_works_and_keeps_its_state(stage_of, tmp_path):
    (tmp_path / "plain_callback_limit.py").write_text("STEPS = 2\n")
    (tmp_path / "json.py").write_text(  # The name of a library's module must do no harm.
        "from transformers import TrainerCallback\n"
        "from transformers.trainer_callback import ExportableState\n"
        "from plain_callback_limit import STEPS\n"
        "class Stop(TrainerCallback, ExportableState):\n"
        "    seen = 0\n"
        "    def state(self): return {'args': {}, 'attributes': {'seen': self.seen}}\n"
        "    def on_step_end(self, args, state, control, **kwargs):\n"
        "        self.seen += 1\n"
        "        return type(control)(should_save=True, should_training_stop=self.seen == STEPS)\n"
    )
    run = stage_of("sft", f"hooks.custom={tmp_path}/json.py:Stop").crash_after(1).fit()
    assert [line["step"] for line in run.lines] == [1, 2]


def test_paths_are_relative_to_the_recipe_or_to_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = tmp_path / "recipes" / "r.toml"
    recipe.parent.mkdir()
    recipe.write_text(
        'hooks.custom = ["a.py:A", { path = "sub/b.py:B" }, "pkg.c:C"]\n'
        'data = { validation = "v.jsonl", test = "hf:a/b", sft = "s.jsonl" }\n'
        'gsm8k = { train = "g.jsonl", test = "hf:openai/gsm8k", validation = "samples:x" }\n'
    )
    loaded, home = load_recipe(str(recipe)), recipe.parent
    paths = [entry.path for entry in loaded.hooks.custom]
    assert paths == [f"{home}/a.py:A", f"{home}/sub/b.py:B", "pkg.c:C"]
    data, gsm8k = loaded.data, loaded.gsm8k
    files = [f"{home}/{name}.jsonl" for name in "vsg"]
    assert [data.validation, data.sft, gsm8k.train] == files
    assert [data.test, gsm8k.test, gsm8k.validation] == ["hf:a/b", "hf:openai/gsm8k", "samples:x"]
    (entry,) = load_recipe(str(recipe), ["hooks.custom=d.py:D"]).hooks.custom
    assert entry.path == f"{tmp_path}/d.py:D"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hooks.custom=mine"], "expected module:Class or path/to/file.py:Class"),
        (["hooks.custom=absent_package.hooks:A"], "No module named.*name its file"),
        (["hooks.custom=absent.py:A"], "no such file"),
        (["hooks.custom=broken.py:A"], "cannot import it: SyntaxError"),
        (["hooks.custom=exits.py:A"], "cannot import it: SystemExit"),
        (["hooks.custom=plain.py:A"], "on_rollouts is called only in a subclass"),
        (["hooks.custom=json:Absent"], "defines no Absent"),
        (["hooks.custom=json:loads"], "must be a subclass of sqlverdict_train.hooks.Hook"),
        ([custom(probe("Count", "{bye=1}"))], "cannot build it.*bye"),
        ([custom(probe("Unsavable"))], "cannot save the state of the hook Unsavable"),
        (['hooks.custom=[{path="a:A", option={}}]'], "did you mean hooks.custom.options"),
        (["hooks.custom=[3]"], "this is a table; set one of hooks.custom.path"),
        (["hooks.custom=[]", "hooks.custom.path=a:A"], "custom is a list; set the whole of it"),
        (["hooks.filter.top=1"], "did you mean hooks.filter.top_p"),
        (["hooks.filter.top_p=0"], "hooks.filter.top_p"),
        (["hooks.filter=true"], "set one of hooks.filter.enabled"),
        (["hooks.entropy.milestones.late=0.1"], "'late' is not a step"),
        (["hooks.entropy.milestones.1=nan"], "finite"),
        (["hooks.entropy.milestones.1=0", "grpo.use_adaptive_entropy=true"], "remove one"),
        (["hooks.learning_rate.enabled=true", "sft.lr_scheduler_type=linear"], "each set a sched"),
        (["hooks.validation.enabled=true"], "set data.validation or gsm8k.validation"),
    ],
)
def test_a_mistake_is_explained_before_any_training(
    tiny, tmp_path, monkeypatch, overrides, message
):
    monkeypatch.chdir(tmp_path)
    Path("broken.py").write_text("class A(")
    Path("exits.py").write_text("raise SystemExit(3)")
    Path("plain.py").write_text(
        "import transformers\nclass A(transformers.TrainerCallback):\n    on_rollouts = print"
    )
    with pytest.raises(InputError, match=message):
        check_hooks(load_recipe(str(tiny / "recipe.toml"), overrides))


def test_the_manual_lists_every_key_with_its_default():
    rows = {key.removeprefix("hooks."): default for key, default in documented_keys("hooks.")}
    assert set(rows) == set(recipe_keys(HookSettings))
    defaults = HookSettings().model_dump() | {"custom": CustomHook(path="a:A").model_dump()}
    for key in rows.keys() - {"custom.path"}:
        table, name = key.split(".")
        assert tomllib.loads(f"value = {rows[key] or '{}'}")["value"] == defaults[table][name]


def test_the_manuals_examples_run(grpo, tmp_path, monkeypatch):
    tables = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    recipes = [Recipe.model_validate(tomllib.loads(table)) for table in tables]
    (entry,) = [entry for recipe in recipes for entry in recipe.hooks.custom]
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    Path(entry.path.partition(":")[0]).write_text(code)
    assert entry.options.keys() == {"limit"}

    hook = f'{{ path = "{entry.path}", options = {{ limit = 4 }} }}'
    greedy = ("grpo.top_k=1", "grpo.max_completion_length=24", "grpo.max_steps=9")
    run = grpo(custom(hook), *greedy).fit()
    assert run.column("solved") == {1: 4}
    assert run.column("filter/kept") == {1: 0}
    assert {line["status"] for line in read_jsonl(run.folder.samples)} == {"match"}
