"""SFT on transcripts and GRPO on episodes, with a real model, server and trainer."""

import json
import shutil

import pytest
import torch

from sqlverdict import Client
from sqlverdict.errors import InputError, ServiceError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl
from sqlverdict_train.run_folder.vllm_plan import VllmPlan
from sqlverdict_train.stages import evaluate
from tests.episodes.towns import COUNT, TASKS, probe, solution
from tests.trainer.hooks.training import custom, same
from tests.trainer.hooks.training import probe as hook_entry

pytestmark = pytest.mark.slow

EVERY_HOOK = (
    *("hooks.validation.enabled=true", "hooks.validation.every_steps=1"),
    "hooks.filter.enabled=true",
    *("hooks.mutual_information.enabled=true", "hooks.mutual_information.every_steps=1"),
)
# Each excludes the other.
FALLBACK, DYNAMIC = "hooks.gold_fallback.enabled=true", "hooks.dynamic_sampling.enabled=true"


class Step:
    """One GRPO step on the task of counting towns, in which each sample says what is scripted."""

    def __init__(self, training, *scripts, vllm=False):
        self.training, self.scripts, self.vllm = training, scripts, vllm
        self.calls, self.batches = [], []
        training.fit(change=self._script)
        self.tokenizer, (self.line, *_) = training.trainer.processing_class, training.lines

    def _script(self, trainer):
        tokenizer, step = trainer.processing_class, self
        turns, prompts = [list(script) for script in self.scripts], {}

        def generate(rows, images, fields, num_generations):
            self.calls.append((len(rows), num_generations))
            live = [at for at, left in enumerate(turns) if left][: len(rows)]
            prompts.update(zip(live, rows, strict=True))
            texts = (turns[at].pop(0) for at in live)
            ids = [tokenizer.encode(t.removesuffix("…")) + [0] * (t[-1] != "…") for t in texts]
            if not self.vllm:
                return ids, None, None
            return ids, [[-1.0] * len(row) for row in ids], [[[t, 5] for t in row] for row in ids]

        class Watch(Hook):
            def on_rollouts(self, rollouts):
                step.samples = rollouts.samples

        score, send = trainer._generate_and_score_completions, trainer._setup.client.execute_batch

        def keeping(inputs):
            trainer._runner.hooks.append(Watch())
            self.batch = score(inputs)
            trainer._runner.hooks.pop()
            return dict(self.batch)

        class Counting:
            def execute_batch(self, items, **options):
                step.batches.append([item["sql"] for item in items])
                return send(items, **options)

        self.prompts = prompts
        vars(trainer._setup)["client"] = Counting()
        trainer._generate_single_turn, trainer._generate_and_score_completions = generate, keeping

    def text(self, row, *, is_taught):
        mask = self.batch["completion_mask"][row].bool() & (
            self.batch["tool_mask"][row] == is_taught
        )
        return self.tokenizer.decode(self.batch["completion_ids"][row][mask])


@pytest.fixture
def counting(episode_grpo, tmp_path):
    def make(samples, *overrides, task=TASKS[3]):
        (path := tmp_path / "one.jsonl").write_text(json.dumps(task))
        sizes = f"grpo.num_generations={samples}", f"grpo.per_device_train_batch_size={samples}"
        return episode_grpo(f"data.train={path}", *sizes, *overrides)

    return make


def test_sft_teaches_a_model_to_look_values_up_and_the_report_shows_how(
    prober, towns_client, tmp_path, browser
):
    from sqlverdict_train.reports.page import write_page
    from sqlverdict_train.reports.run_report import RunReport
    from sqlverdict_train.run_folder.integrity import summarise

    folder = RunFolder(shutil.copytree(prober.path, tmp_path / "run"))
    evaluate.run(folder, towns_client)
    base, taught = (read_jsonl(folder.predictions(model, "test")) for model in ("base", "sft"))
    assert {(one["status"], one["probes"]) for one in base} == {("no_sql", 0)}
    assert [(one["status"], one["probes"]) for one in taught] == [("match", 1)] * 3 + [("match", 0)]
    summary = summarise(folder)
    assert summary["scores"]["test"]["sft"]["episodes"]["turns"] == 1.75
    (folder.path / "summary.json").write_text(json.dumps(summary))
    write_page(RunReport(folder), tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    shown = page.locator("#samples").inner_text()
    assert all(message["content"] in shown for message in taught[1]["transcript"])
    assert "Episodes of sft: 1.8 turns and 0.8 probes each" in page.inner_text("#accuracy")


def test_sft_has_loss_on_neither_observations_nor_mistakes(episode_stage):
    training = episode_stage("sft", "episodes.mistake_share=1.0")
    trainer, examples = training.build(), training.folder.examples("train")
    batch = trainer.data_collator(list(trainer.train_dataset))
    tokenizer = trainer.processing_class
    for example, ids, labels in zip(examples, batch["input_ids"], batch["labels"], strict=True):
        messages = json.loads(example["demonstration"])
        turns = [message["content"] + "<|im_end|>" for message in messages[2::2]]
        assert tokenizer.decode(labels[labels != -100]) == "".join(turns)
        whole = tokenizer.apply_chat_template(example["prompt"] + messages, tokenize=False)
        assert tokenizer.decode(ids).startswith(whole.removesuffix("\n"))


def test_a_users_transcript_gets_real_observations_and_a_wrong_one_is_replaced(
    episode_stage, tmp_path, caplog
):
    made_up = [probe(COUNT), "<observation>99</observation>", solution(COUNT)]
    tasks = [TASKS[3] | {"transcript": made_up}, TASKS[0] | {"transcript": [solution("SELECT 0")]}]
    (path := tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    examples = episode_stage("sft", f"data.train={path}").folder.examples("train")
    own, replaced = (json.loads(example["demonstration"]) for example in examples)
    assert [m["content"] for m in own] == [
        made_up[0],
        "<observation>\ncount(*)\n4\n</observation>",
        made_up[2],
    ]
    assert "'St. Ives'" in replaced[-1]["content"]
    assert "1 of the tasks' own 2 transcripts" in caplog.text
    with pytest.raises(InputError, match=r"line 1: `transcript` has 2 turns.*raise that to 2"):
        episode_stage("sft", f"data.train={path}", "episodes.max_turns=1")


def test_only_a_last_turn_that_answers_is_paid_and_observations_carry_no_loss(counting):
    notes, invented = probe("SELECT body FROM notes"), "<observation>4</observation>"
    step = Step(
        counting(6),
        [probe("SELECT nope"), probe(COUNT), solution(COUNT)],
        [probe(COUNT)] * 3,
        [notes, "Done.", probe(f"SELECT ' {solution(COUNT)} '")],
        [probe(COUNT), solution("SELECT 5")],
        [probe(COUNT) + invented + solution(COUNT), "<sql>SELECT…"],
        [solution(COUNT)],
    )
    assert [one.status for one in step.samples] == [
        "match",
        "no_sql",
        "no_sql",
        "mismatch",
        "no_sql",
        "match",
    ]
    assert [len(batch) for batch in step.batches] == [5, 2]
    assert step.text(0, is_taught=True) == "<|im_end|>".join([*step.scripts[0], ""])
    assert step.text(3, is_taught=False) == (
        "\n<|im_start|>user\n<observation>\ncount(*)\n4\n</observation><|im_end|>\n<|im_start|>assistant\n"
    )
    assert step.text(4, is_taught=True) == probe(COUNT) + "<sql>SELECT"
    assert (
        step.batch["num_items_in_batch"]
        == (step.batch["completion_mask"] * step.batch["tool_mask"]).sum()
    )

    # The cells' end tokens are there as text, and each observation has just its own marks.
    hidden = step.batch["completion_ids"][2][step.batch["tool_mask"][2] == 0].tolist()
    assert "im_end|>' ||" in step.text(2, is_taught=False)
    assert [hidden.count(token) for token in (0, 1, 2)] == [2, 4, 0]

    figures = {
        key.removeprefix("episodes/"): 6 * value
        for key, value in step.line.items()
        if "episodes/" in key
    }
    wanted = {"turns": 14, "probes": 7, "errors": 1, "with_error": 1, "recoveries": 1}
    assert figures == pytest.approx(wanted | {"out_of_turns": 2, "cut_off": 1})
    assert 0 < step.line["time/probes"] < step.line["time/step"]
    logged = read_jsonl(step.training.folder.samples)
    assert [len(line["transcript"]) for line in logged[:1]] == [5]


def test_the_tokens_that_were_sampled_are_never_rendered_again(counting, prober, tmp_path):
    model = shutil.copytree(prober.model, tmp_path / "model")
    template = (model / "chat_template.jinja").read_text()
    forgetful = template.replace("m.content", "m.content.split('</think>')[-1]")
    (model / "chat_template.jinja").write_text(forgetful)
    script = ["<think>Look.</think>" + probe(COUNT), solution(COUNT)]
    step = Step(counting(2, f"model.name={model}"), script, script)
    assert f"assistant\n{script[0]}<|im_end|>\n" in step.tokenizer.decode(step.prompts[0])


def test_an_episode_with_no_room_for_its_observation_is_counted_as_cut_off(counting):
    long = probe("SELECT body, body FROM notes")
    step = Step(counting(2, "episodes.max_observation_tokens=2000"), [long], [solution(COUNT)])
    assert step.samples[0].episode["ending"] == "out_of_context"
    assert (step.line["episodes/cut_off"], step.line["completions/clipped_ratio"]) == (0.5, 0)
    assert step.text(0, is_taught=False) == ""


def test_vllm_gets_one_sample_a_prompt_after_the_first_turn_and_filler_scores(counting):
    step = Step(counting(2), [probe(COUNT), solution(COUNT)], [solution("SELECT 5")], vllm=True)
    assert step.calls == [(2, 2), (1, 1)]
    is_observed, ids = step.batch["tool_mask"][0] == 0, step.batch["completion_ids"][0]
    scores = step.batch["sampling_per_token_logps"][0]
    assert (set(scores[is_observed].tolist()), set(scores[~is_observed].tolist())) == ({0}, {-1})
    assert step.batch["sampling_mask"][0][is_observed].tolist() == [
        [t, -1] for t in ids[is_observed].tolist()
    ]
    recipe = step.training.folder.recipe
    assert (
        VllmPlan.of(
            recipe.model_copy(update={"prompt": recipe.prompt.model_copy(update={"max_tokens": 9})})
        ).longest_sequence
        == 512
    )


def test_the_gold_fallback_teaches_a_whole_transcript_with_its_own_mask(counting):
    training = counting(2, "hooks.gold_fallback.enabled=true", task=TASKS[1])
    step = Step(training, ["No.", "No.", "No."], [solution("SELECT 5")])
    messages = json.loads(training.folder.examples("train")[0]["demonstration"])
    assert step.text(0, is_taught=True) == "".join(
        m["content"] + "<|im_end|>" for m in messages[::2]
    )
    assert messages[1]["content"] in step.text(0, is_taught=False)
    assert step.text(1, is_taught=True) == ""


def test_a_users_reward_gets_the_last_turn_and_the_transcript(counting, tmp_path):
    (code := tmp_path / "own.py").write_text(
        "def brief(completions, transcript, **_):\n"
        "    pairs = zip(completions, transcript)\n"
        "    return [100.0 * len(whole) + len(last[0]['content']) for last, whole in pairs]\n"
    )
    training = counting(2, f'reward.custom=[{{ path = "{code}:brief" }}]')
    step = Step(training, [probe(COUNT), solution("1")], [probe(COUNT)] * 3)
    assert [one.rewards["brief"] for one in step.samples] == [
        300 + len(solution("1")),
        500 + len(probe(COUNT)),
    ]


def test_an_outage_stops_the_step_and_no_model_sees_it(episode_grpo, dead_url):
    training = episode_grpo("grpo.temperature=0.1")
    inputs = []

    def cut_off_probes(trainer):
        generate = trainer._generate_single_turn
        trainer._generate_single_turn = lambda rows, *rest: (
            inputs.append(rows) or generate(rows, *rest)
        )
        vars(trainer._setup)["client"] = Client(dead_url, deadline_s=0.2)

    with pytest.raises(ServiceError):
        training.fit(change=cut_off_probes)
    assert len(inputs) == 1
    assert training.trainer.state.global_step == 0


def test_shared_prompts_give_the_gradients_of_stock_trl(counting):
    scripts = [probe(COUNT), solution(COUNT)], [probe(COUNT), "No.", solution("SELECT 5")], ["No.…"]
    plain = 'grpo.optim="sgd"', "grpo.learning_rate=1.0", "grpo.beta=0.04", "grpo.max_grad_norm=0.0"
    steps = [Step(counting(3, f"share_prompts={x}", *plain), *scripts) for x in ("true", "false")]
    ours, stock = (step.training.weights() for step in steps)
    assert steps[0].line["grad_norm"] > 0.1
    for name, weights in stock.items():
        torch.testing.assert_close(ours[name], weights, rtol=0, atol=2e-4)


def test_word_problems_get_one_turn_beside_episodes(episode_grpo, tmp_path):
    problems = [
        {"question": f"What is {n} + 1?", "answer": f"Add one.\n#### {n + 1}"} for n in range(4)
    ]
    (path := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, problems)))
    overrides = f"gsm8k.train={path}", "grpo.per_device_train_batch_size=16", 'gsm8k.system=""'
    training = episode_grpo(*overrides, custom(hook_entry("Watch"))).fit()
    for group in training.hook("Watch").rollouts[0].groups:
        assert {bool(one.episode) for one in group.samples} == {group.row["kind"] == "sql"}
        assert all(one.reward is not None for one in group.samples)


@pytest.mark.cpu_only("a GPU's kernels do not repeat themselves exactly")
@pytest.mark.parametrize(
    "more", [[DYNAMIC], [FALLBACK, "lora.enabled=true"]], ids=["whole", "lora"]
)
def test_with_every_hook_a_resumed_run_ends_with_the_same_weights(episode_grpo, workshop, more):
    overrides = (*EVERY_HOOK, f"data.validation={workshop / 'tasks.jsonl'}", "grpo.max_steps=2")
    whole, broken = (episode_grpo(*overrides, *more) for _ in range(2))
    whole.fit()
    broken.crash_after(1).fit()
    assert same(whole.weights(), broken.weights())
    assert whole.untimed_lines == broken.untimed_lines
    assert all(whole.column("episodes/probes").values())
    assert any(whole.column("grad_norm").values())
    assert whole.column("validation/accuracy")[2] > 0


@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes_agree_and_can_take_their_turns_in_step(
    episode_grpo, workshop, towns_server, run_module, tmp_path
):
    training = episode_grpo(
        *(
            *EVERY_HOOK,
            f"data.validation={workshop / 'tasks.jsonl'}",
            "launch.processes=2",
            DYNAMIC,
        ),
        *("grpo.per_device_train_batch_size=2", custom(hook_entry("Watch"))),
    )
    run_module("tests.trainer.episodes.on_two_ranks", training.folder.path, towns_server, tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first["weights"] == second["weights"]
    assert first["episodes"] == second["episodes"]
    assert training.column("validation/accuracy")[1] > 0
    # One has the task that needs no probe, and still calls vLLM as often as the other.
    assert (first["vllm_calls"], second["vllm_calls"]) == ([[2, 2], [2, 1]], [[2, 2], [0, 1]])


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("reward.answer_in=<answer>", "an episode ends with <solution>"),
        ("reward.think_in=<sql>", "episodes use <sql>"),
        ("episodes.max_turns=0", "episodes.max_turns"),
        ("episodes.turns=2", "did you mean episodes.max_turns"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(workshop, override, words):
    with pytest.raises(InputError, match=words):
        load_recipe(str(workshop / "recipe.toml"), [override])


def test_the_bundled_database_is_saved_by_name_since_the_package_may_move():
    from sqlverdict_train.config.loading import from_saved_tables, saved_tables

    tables = saved_tables(recipe := load_recipe("episodes"))
    assert tables["data"]["databases"] == ["recipes:wholesale.sql"]
    assert from_saved_tables(tables) == recipe
