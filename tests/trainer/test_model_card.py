import json
import re
import tomllib

import pytest
from huggingface_hub import ModelCard

from sqlverdict_train.reports.model_card import model_card, write_model_card
from sqlverdict_train.run_folder.checkpoints import manifest_files, remove, write_manifest
from sqlverdict_train.run_folder.claim import results
from sqlverdict_train.run_folder.storage import write_text
from tests.trainer.report_runs import answers, evaluated, make_run, write_lines

PEFT_CARD = "---\ntags:\n- lora\n- trl\n---\n# Model Card\n"


def finished(path, earlier_card=None, **recipe):
    records = answers("match", "no_sql", "too_long")
    folder = evaluated(make_run(path, **recipe), base=records, sft=records, grpo=records)
    write_text(folder.model / "config.json", "{}")
    if earlier_card:
        write_text(folder.model / "README.md", earlier_card)
    write_manifest(folder.model, {})
    return folder


def blocks(text, language):
    return [body for _, body in re.findall(rf"^(`+){language}\n(.*?)\n\1$", text, re.S | re.M)]


def test_it_has_the_base_model_the_prompt_the_recipe_and_the_figures(tmp_path):
    system = "Use ```sql fences.\n```\n# 你好"
    prompt = {"system": system, "template": "{question}\n{schema}", "schema_style": "names"}
    folder = finished(tmp_path, prompt=prompt | {"sample_values": 1}, grpo={"loss_type": "dapo"})
    write_model_card(folder)
    card = ModelCard.load(folder.model / "README.md")
    assert card.data.base_model == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert (card.data.library_name, "text-to-sql" in card.data.tags) == ("transformers", True)
    assert 'sqlverdict prompt MODEL "question" --db PATH' in card.text
    first, second = json.loads(*blocks(card.text, "json"))
    assert first == {"role": "system", "content": system}
    assert second["content"].startswith("How many books came out after 2000?\nbooks(id, title, ")
    assert "-- title: 'Emma'\n" in second["content"]
    settings, recipe = map(tomllib.loads, blocks(card.text, "toml"))
    assert (settings["prompt"]["system"], recipe) == (system, {"grpo": {"loss_type": "dapo"}})
    assert "| grpo | 50.0% (1/2) | 9.5% to 90.5% | 33.3% (1/3) | 6.1% to 79.2% |" in card.text
    assert "1 with a prompt too long for the model" in card.text
    assert "variants" not in card.text


def test_it_says_when_its_figures_were_checked_on_variants(tmp_path):
    assert "up to 4 generated variants" in model_card(finished(tmp_path, eval={"variants": 4}))


@pytest.mark.parametrize(
    ("thinking", "shown"), [("", ""), ("<plan>\nMine.\n</plan>", "<plan>\nREASONING\n</plan>\n")]
)
def test_the_taught_form_has_reasoning_only_if_a_task_had_some(tmp_path, thinking, shown):
    folder = finished(tmp_path, reward={"think_in": "<plan>", "answer_in": "<sql>"})
    write_lines(folder.tasks("train"), [{"thinking": ""}, {"thinking": thinking}])
    assert f"in this form:\n\n```\n{shown}<sql>\nSELECT " in model_card(folder)


def test_a_model_for_word_problems_has_their_prompt(tmp_path):
    problems = {"train": "a.jsonl", "test": "b.jsonl"}
    folder = finished(tmp_path, data={"train": "", "test": ""}, gsm8k=problems)
    prompt = [{"role": "system", "content": "Solve it."}, {"role": "user", "content": "Mine?"}]
    write_lines(folder.tasks("train"), [{"kind": "gsm8k", "prompt": prompt, "question": "Mine?"}])
    text = model_card(folder)
    assert json.loads(*blocks(text, "json")) == [prompt[0], prompt[1] | {"content": "QUESTION"}]
    assert ("Mine?" in text, "--db" in text, "text-to-sql" in text) == (False, False, False)


def test_it_holds_nothing_private(tmp_path):
    options = {
        "hub_token": "hf_private",
        "run_name": "private",
        "vllm_server_base_url": "http://private:8000",
        "vllm_server_host": "private",
        "deepspeed": "/private/zero.json",
        "model_init_kwargs": {"token": "private", "cache_dir": "private", "dtype": "bfloat16"},
        "beta": 0.1,
    }
    folder = finished(
        tmp_path / "private",
        model={"name": "/private/base"},
        data={"train": "/private/a.csv", "databases": ["/private/b.db"], "folder": "/home/private"},
        hooks={"custom": [{"path": "/private/h.py:Hook", "options": {"word": "private"}}]},
        reward={"custom": [{"path": "/private/r.py:judge", "options": {"api_key": "private"}}]},
        launch={"env": {"KEY": "private"}, "main_address": "private"},
        grpo=options,
    )
    write_lines(
        folder.tasks("train"), [{"prompt": [{"content": "private"}], "question": "private"}]
    )
    text = model_card(folder)
    assert ("private" in text.replace("may be private", ""), "Question 0" in text) == (False, False)
    assert ModelCard(text).data.base_model is None
    assert tomllib.loads(blocks(text, "toml")[-1]) == {
        "model": {"name": "base"},
        "data": {"train": "a.csv", "databases": ["b.db"]},
        "reward": {"custom": [{"path": "r.py:judge", "weight": 1.0, "name": ""}]},
        "hooks": {"custom": [{"path": "h.py:Hook", "stages": ["sft", "grpo"]}]},
        "grpo": {"model_init_kwargs": {"dtype": "bfloat16"}, "beta": 0.1},
    }


@pytest.mark.parametrize("earlier_card", [None, PEFT_CARD])
def test_it_follows_the_evaluation_and_goes_with_the_run(tmp_path, earlier_card):
    folder = finished(tmp_path, earlier_card)
    write_model_card(folder)
    evaluated(folder, grpo=answers("match", "match", "too_long"))
    write_model_card(folder)
    assert "| grpo | 100.0% (2/2) |" in (folder.model / "README.md").read_text()
    assert all(path.stat().st_size == size for path, size in manifest_files(folder.model).items())
    remove(results(folder), below=folder.path)
    assert not folder.model.exists()


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "Mine.",
        lambda text: text.replace("tags", "Tags"),
        lambda text: "Mine.",
    ],
)
def test_an_edited_card_is_kept(tmp_path, caplog, edit):
    folder = finished(tmp_path, PEFT_CARD)
    write_model_card(folder)
    card = folder.model / "README.md"
    card.write_text(mine := edit(card.read_text()))
    write_model_card(folder)
    assert "| grpo |" in folder.spare_card.read_text()
    assert str(folder.spare_card) in caplog.text
    remove(results(folder), below=folder.path)
    assert (card.read_text(), list(folder.model.iterdir())) == (mine, [card])
    assert not folder.spare_card.exists()


def test_an_edited_card_of_pefts_is_kept(tmp_path):
    folder = finished(tmp_path, PEFT_CARD)
    (card := folder.model / "README.md").write_text(PEFT_CARD + "Mine.")
    write_model_card(folder)
    remove(results(folder), below=folder.path)
    assert card.read_text().endswith("Mine.")


@pytest.mark.slow
def test_a_real_run_writes_it(trained, tiny, sample_server):
    folder, _ = trained
    text = (folder.model / "README.md").read_text()
    assert "| grpo | 80.0% (4/5) | 37.6% to 96.4% | 50.0% (4/8) |" in text
    assert "with a training task: 4." in text
    for private in (tiny, folder.path, sample_server, "customers"):
        assert str(private) not in text
