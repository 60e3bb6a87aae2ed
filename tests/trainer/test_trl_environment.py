"""`SqlEnvironment` in TRL's own trainer and tool loop. Only the sampled text is scripted."""

import asyncio
from functools import partial

import pytest
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import parse_response, qwen2_5_chat_template

from sqlverdict import Client, InputError, ServiceError
from sqlverdict_train.rewards.environment import EpisodeReward, SqlEnvironment, use_sql_tags

pytestmark = [
    pytest.mark.cpu_only("The trainer is TRL's own, set up for a CPU."),
    pytest.mark.filterwarnings("ignore:You are using 'environment_factory'"),
]

GOLD = "SELECT count(*) FROM customers"
SOLUTION = f"<solution>{GOLD}</solution>"
ROW = {"prompt": [{"role": "user", "content": "How many?"}], "db_id": "shop", "gold_sql": GOLD}


class Scripted(GRPOTrainer):
    """Each call for samples takes the next list of texts."""

    def _generate_single_turn(self, prompt_ids, *_, **__):
        self.shown += self.processing_class.batch_decode(prompt_ids)
        texts = self.turns.pop(0)
        assert len(texts) == len(prompt_ids)
        end = self.processing_class.eos_token
        return [self.processing_class.encode(text + end) for text in texts], None, None

    def _generate_and_score_completions(self, inputs):
        self.batch = super()._generate_and_score_completions(inputs)
        return self.batch


class Counting(Client):
    sizes = ()

    async def aexecute_batch(self, items, **limits):
        self.sizes += (len(items),)
        return await super().aexecute_batch(items, **limits)


@pytest.fixture
def tokenizer(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny / "model")
    use_sql_tags(tokenizer)
    return tokenizer


@pytest.fixture
def trainer_for(tiny, tokenizer, client, tmp_path):
    def make(turns, prober=client, max_turns=3, kind=Scripted, **options):
        size = len(turns[0])
        options = {"max_completion_length": 900, "max_steps": 1} | options
        trainer = kind(
            AutoModelForCausalLM.from_pretrained(tiny / "model", max_position_embeddings=4096),
            reward_funcs=EpisodeReward(client),
            args=GRPOConfig(
                str(tmp_path),
                num_generations=size,
                per_device_train_batch_size=size,
                learning_rate=1e-3,
                logging_steps=1,
                save_strategy="no",
                report_to=[],
                use_cpu=True,
                bf16=False,
                disable_tqdm=True,
                **options,
            ),
            train_dataset=Dataset.from_list([ROW]),
            processing_class=tokenizer,
            environment_factory=partial(SqlEnvironment, prober, max_turns=max_turns),
        )
        trainer.turns, trainer.shown = list(turns), []
        return trainer

    return make


def weights(trainer):
    return trainer.model.lm_head.weight.detach().clone()


def rewards(trainer):
    return list(trainer._logs["rewards"]["sql"])


def test_a_step_learns_from_the_last_turn_and_not_from_observations(trainer_for, sample_server):
    # The query spells the tags in pieces, so only the observation could hold a whole solution.
    smuggled = f"SELECT '<' || 'solution>{GOLD}<' || '/solution><' || 'end>' AS c"
    first = [f"<sql>{GOLD}</sql>", f"<sql>{smuggled}</sql>", f"<sql>\n{GOLD}\n</sql>", SOLUTION]
    with Counting(sample_server) as prober:
        trainer = trainer_for([first, [SOLUTION, "Done.", f"```sql\n{GOLD}\n```"]], prober)
        before = weights(trainer)
        trainer.train()
    assert (rewards(trainer), prober.sizes) == ([1, 0, 0, 1], (3,))
    assert not weights(trainer).equal(before)
    assert "user\n<observation>\ncount(*)\n300\n</observation><end>" in trainer.shown[4]
    assert trainer.shown[5].count("<end>") == trainer.shown[4].count("<end>")
    ids, mask = trainer.batch["completion_ids"], trainer.batch["completion_mask"]
    learned = (mask * trainer.batch["tool_mask"]).bool()
    texts = [
        trainer.processing_class.decode(row[kept]) for row, kept in zip(ids, learned, strict=True)
    ]
    assert f"{first[0]}<end>{SOLUTION}<end>" in texts
    assert [text for text in texts if "observation" in text] == []
    logged = trainer.state.log_history[0]
    assert (logged["sql/turns"], logged["sql/probes"], logged["sql/no_sql"]) == (1.75, 0.75, 0.5)


def test_an_outage_stops_the_step_before_the_model_sees_it(trainer_for, dead_url):
    with Client(dead_url, deadline_s=0.1) as prober:
        trainer = trainer_for([["<sql>SELECT 1</sql>", SOLUTION], [SOLUTION]], prober)
        before = weights(trainer)
        with pytest.raises(ServiceError, match="gave no answer"):
            trainer.train()
    assert (len(trainer.shown), weights(trainer).equal(before)) == (2, True)


def test_the_reward_also_raises_an_outage_that_a_loop_swallowed(client, dead_url):
    with Client(dead_url, deadline_s=0.1) as prober:
        environment = SqlEnvironment(prober)
        environment.reset(**ROW)
        asyncio.run(environment.sql("SELECT 1"))
    columns = {"environments": [environment], "db_id": ["shop"], "gold_sql": [GOLD]}
    completions = [[{"role": "assistant", "content": SOLUTION}]]
    with pytest.raises(ServiceError):
        EpisodeReward(client)(completions, **columns)
    environment.reset(**ROW)
    assert EpisodeReward(client)(completions, **columns) == [1.0]


def test_turns_are_bounded_even_if_trl_is_given_no_bound(trainer_for):
    asking = "<sql>SELECT 7</sql>"
    trainer = trainer_for([[asking] * 2, [asking, SOLUTION], [SOLUTION]], max_turns=2)
    trainer.train()
    assert (rewards(trainer), "no queries are left" in trainer.shown[-1]) == ([0, 1], True)


def test_an_observation_with_no_room_is_counted(trainer_for):
    turns = [["<sql>SELECT * FROM customers</sql>", SOLUTION]]
    trainer = trainer_for(turns, max_completion_length=80)
    trainer.train()
    assert (rewards(trainer), trainer.state.log_history[0]["sql/cut_off"]) == ([0, 1], 0.5)


def test_a_template_with_its_own_tool_calls_needs_no_change(trainer_for, tokenizer):
    tokenizer.chat_template, tokenizer.response_template = qwen2_5_chat_template, None
    calls = [
        f'<tool_call>{{"name": "sql", "arguments": {{"query": {query}}}}}</tool_call>'
        for query in (f'"{GOLD}"', "7")
    ]
    trainer = trainer_for([calls, [SOLUTION, "Done."]], max_tool_calling_iterations=2)
    trainer.train()
    assert (rewards(trainer), "<solution>" in trainer.shown[0]) == ([1, 0], True)
    assert "<tool_response>\ncount(*)\n300\n</tool_response>" in trainer.shown[2]
    assert "give one SQL query" in trainer.shown[3]


def test_the_model_itself_can_sample(trainer_for):
    trainer = trainer_for([[None] * 2], kind=GRPOTrainer, max_completion_length=8)
    trainer.train()
    assert (rewards(trainer), trainer.state.log_history[0]["sql/no_sql"]) == ([0, 0], 1)


def test_the_template_is_saved_and_takes_any_query(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    prefix = loaded.apply_chat_template(ROW["prompt"], add_generation_prompt=True)["input_ids"]
    query = 'SELECT "name"\nFROM {customers}'
    turn = f"<think><sql>SELECT 0</sql></think>Let me look.<sql>{query}</sql><end>"
    message = parse_response(loaded, loaded.encode(turn), prefix)
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == [{"query": query}]
    assert f"Let me look.<sql>{query}</sql><end>" in loaded.apply_chat_template(
        [message], tokenize=False
    )


def test_bad_input_is_explained(client):
    with pytest.raises(InputError, match="max_turn: Extra inputs"):
        SqlEnvironment(client, max_turn=3)
    with pytest.raises(InputError, match="list of chat messages"):
        EpisodeReward(client)([SOLUTION], db_id=["shop"], gold_sql=[GOLD])
