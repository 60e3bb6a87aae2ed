"""Evaluation on vLLM: against a stand-in for its engine, and against its real argument classes."""

import inspect
import shutil
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.cli import evaluate as command
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.modeling import devices
from sqlverdict_train.modeling.generation import SavedModelGenerator
from sqlverdict_train.modeling.models import load_model, with_adapter
from sqlverdict_train.modeling.vllm_engine import VllmGenerator
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import save_settings
from sqlverdict_train.stages import evaluate
from tests.trainer.shared_prefix.rollouts import PROMPTS, save_model, text

QUESTIONS = [[{"role": "user", "content": text(prompt[-9:])}] for prompt in PROMPTS]
SETTINGS = PromptSettings(), EvalSettings(max_new_tokens=6), "fp32"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    whole = save_model(root / "whole", "llama")
    config = LoraConfig(task_type="CAUSAL_LM", r=12, lora_alpha=48, init_lora_weights=False)
    get_peft_model(load_model(whole), config).save_pretrained(root / "adapter")
    return {"whole": whole, "adapter": str(root / "adapter")}


@pytest.fixture
def engines(monkeypatch):
    """Every engine that was started. Each decodes greedily with Transformers, on a card for one."""
    started = []

    class Engine:
        def __init__(self, **options):
            assert not any(engine.holds_card for engine in started)
            self.options, self.holds_card = options, True
            self.llm_engine = SimpleNamespace(engine_core=self)
            started.append(self)

        def shutdown(self):
            self.holds_card = False

        def generate(self, prompts, sampling, use_tqdm, lora_request):
            assert (sampling.temperature, sampling.n) == (0, 1)
            model = AutoModelForCausalLM.from_pretrained(self.options["model"])
            model = with_adapter(model, lora_request) if lora_request else model
            limits = {
                "max_new_tokens": sampling.max_tokens,
                "eos_token_id": sampling.stop_token_ids,
            }
            for ids in (prompt["prompt_token_ids"] for prompt in prompts):
                assert len(ids) + sampling.max_tokens <= self.options["max_model_len"]
                row = model.generate(input_ids=torch.tensor([ids]), **limits)[0, len(ids) :]
                yield SimpleNamespace(outputs=[SimpleNamespace(token_ids=row.tolist())])

    spec = ModuleSpec("vllm", None)
    vllm = SimpleNamespace(LLM=Engine, SamplingParams=SimpleNamespace, __spec__=spec)
    request = SimpleNamespace(LoRARequest=lambda name, number, path: path, __spec__=spec)
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setitem(sys.modules, "vllm.lora.request", request)
    return started


@pytest.mark.parametrize("kind", ["whole", "adapter"])
def test_vllm_is_asked_what_transformers_is(models, engines, caplog, kind):
    wanted = SavedModelGenerator(models[kind], *SETTINGS).generate(QUESTIONS, 2)
    generator = VllmGenerator(models[kind], *SETTINGS)
    assert generator.generate(QUESTIONS, 2) == wanted
    assert "vLLM failed" not in caplog.text
    longest = max(map(generator.count_tokens, QUESTIONS))
    assert [engine.options["max_model_len"] for engine in engines] == [longest + 6]


def test_transformers_answers_if_vllm_fails(models, engines, monkeypatch, caplog):
    def refuse(**options):
        raise ValueError("no such architecture")

    monkeypatch.setattr(sys.modules["vllm"], "LLM", refuse)
    wanted = SavedModelGenerator(models["whole"], *SETTINGS).answer(QUESTIONS)
    assert VllmGenerator(models["whole"], *SETTINGS).answer(QUESTIONS) == wanted
    assert "Transformers answers instead: no such architecture" in caplog.text


@pytest.mark.slow
@pytest.mark.cpu_only("it tells a GPU from a CPU")
@pytest.mark.parametrize("key", ["launch.rollout.vllm=colocate", "grpo.use_vllm=true"])
def test_a_run_with_vllm_is_evaluated_with_it(
    trained, engines, client, tiny, tmp_path, monkeypatch, key
):
    folder = RunFolder(shutil.copytree(trained[0].path, tmp_path / "run"))
    shutil.rmtree(folder.path / "eval")
    vars(folder)["recipe"] = load_recipe(str(tiny / "recipe.toml"), [key])
    evaluate.run(folder, client)
    assert [engine.options["model"] for engine in engines] == [*folder.models().values()]
    for model in folder.models():
        ours, wanted = (run.predictions(model, "test") for run in (folder, trained[0]))
        assert ours.read_text() == wanted.read_text()

    save_settings(folder.model, folder.recipe)
    opened = []
    monkeypatch.setattr(
        command, "evaluate_generator", lambda model, *_: (opened.append(model()) or [], {})
    )
    command.evaluate(str(folder.path), as_json=True)
    monkeypatch.setattr(devices, "choose_device", lambda: devices.Device("cuda", "bf16"))
    command.evaluate(str(folder.path), as_json=True)
    command.evaluate(str(trained[0].path), as_json=True)
    assert [*map(type, opened)] == [SavedModelGenerator, VllmGenerator, SavedModelGenerator]


@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["whole", "adapter"])
def test_vllms_own_classes_take_our_arguments(models, monkeypatch, kind):
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    import vllm
    from vllm.config import LoRAConfig
    from vllm.v1.engine.core_client import SyncMPClient
    from vllm.v1.engine.llm_engine import LLMEngine

    seen = {}

    class Engine:
        """Checks each call against the real signature, since no engine can start without a GPU."""

        def __init__(self, **options):
            seen["engine"] = vllm.EngineArgs(**options)
            self.llm_engine = SimpleNamespace(engine_core=SimpleNamespace(shutdown=lambda: None))

        def generate(self, *arguments, **options):
            seen.update(real.bind(self, *arguments, **options).arguments)
            done = vllm.CompletionOutput(0, "", [5, 0], None, None)
            return [vllm.RequestOutput("0", None, None, None, [done], True)]

    real = inspect.signature(vllm.LLM.generate)
    monkeypatch.setattr(vllm, "LLM", Engine)
    assert VllmGenerator(models[kind], *SETTINGS).answer(QUESTIONS[:1]) == ["w5"]
    assert seen["prompts"][0].keys() == vllm.TokensPrompt.__required_keys__
    assert sorted(seen["sampling_params"].stop_token_ids) == [0, 11, 13]
    assert seen["engine"].create_model_config().get_diff_sampling_param() == {}
    if kind == "adapter":
        assert LoRAConfig(max_lora_rank=seen["engine"].max_lora_rank).max_lora_rank == 16
        assert seen["lora_request"].lora_path == models[kind]
    assert "self.engine_core =" in inspect.getsource(LLMEngine.__init__)
    inspect.signature(SyncMPClient.shutdown).bind(None)
