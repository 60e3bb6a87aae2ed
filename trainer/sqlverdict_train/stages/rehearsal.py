"""The end of `prepare`: each stage's trainer is built on a model that has no weights.

TRL checks many options only in its constructors, which for GRPO would be after the whole of SFT.
"""

import inspect
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe, Stage
from sqlverdict_train.config.sections import Training
from sqlverdict_train.hooks.runtime.selection import check_hooks
from sqlverdict_train.kinds.base import Example
from sqlverdict_train.kinds.sets import sft_set, sft_target
from sqlverdict_train.modeling.devices import check_gpu
from sqlverdict_train.modeling.models import encode, load_tokenizer
from sqlverdict_train.progress import advanced
from sqlverdict_train.run_folder.control import AsSft, is_asked_for
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import base_model, locate_model
from sqlverdict_train.run_folder.storage import write_json
from sqlverdict_train.stages import grpo, sft
from sqlverdict_train.stages.fitting import refusals_explained
from sqlverdict_train.stages.options import (
    control_config,
    grpo_config,
    named_as_control,
    sft_config,
)

log = logging.getLogger(__name__)

_EXAMPLES = 32
# With these, a constructor would reach out to the hub or to a tracker.
_OUTWARD = ("push_to_hub", "log_completions_hub_repo", "report_to")
# With these, it would wait for the run's other processes.
_SHARDING = ("deepspeed", "fsdp", "parallelism_config")
_LOADERS: Any = (AutoModelForCausalLM.from_pretrained, PreTrainedModel.from_pretrained)


def run(folder: RunFolder, client: Client | None) -> None:
    """What a resumed run's stages would refuse. `--dry-run` starts this in place of `prepare`."""
    check_hooks(folder.recipe)
    check_gpu(folder.recipe)
    for stage in folder.recipe.stages:
        (sft_config if stage == "sft" else grpo_config)(folder)
    rehearse(folder, client)


def rehearse(folder: RunFolder, client: Client | None) -> None:
    recipe = folder.recipe
    if recipe.uses_vllm():
        _measure_prompts(folder)
    model = Path(base_model(locate_model(recipe.model.name)))
    if model.is_dir() and not [*model.glob("*.safetensors"), *model.glob("*.bin")]:
        log.warning("Warning: %s holds no weights, and training will need them", model)
    for stage in recipe.stages:
        if not any(map(getattr(recipe, stage).get, _SHARDING)):
            _build_trainer(folder, stage, client)
    if is_asked_for(folder):
        rehearse_control(folder)
    elif recipe.control:
        control_config(folder)


def rehearse_control(folder: RunFolder) -> None:
    control_config(folder)
    if not any(map(sft_target, folder.examples(sft_set(folder.recipe)))):
        raise InputError(
            "--control has nothing to teach, because no training task has gold SQL or a worked "
            "solution: leave the flag out, or start a run with tasks that have gold SQL in data.sft"
        )
    view = AsSft.of(folder)
    if not any(map(view.recipe.sft.get, _SHARDING)):
        with named_as_control():
            _build_trainer(view, "sft", None, "control")


def _measure_prompts(folder: RunFolder) -> None:
    recipe, longest = folder.recipe, 0
    tokenizer = load_tokenizer(recipe.model.name)
    for example in folder.examples("train"):
        longest = max(longest, len(encode(tokenizer, example["prompt"], recipe.prompt)))
        advanced()
    write_json(folder.longest_prompt, longest)


@dataclass(frozen=True)
class _StandIn(RunFolder):
    """A run in which every stage starts from the first model, has a few tasks and saves nothing."""

    scratch: Path

    def stage(self, stage: Training) -> Path:
        return self.scratch / stage

    def model_before(self, stage: Training) -> str:
        return self.recipe.model.name

    def examples(self, split: str) -> list[Example]:
        """The shortest that SFT can teach, which it leaves out only if it would leave out all."""

        def length(example: Example) -> tuple[bool, int]:
            target = sft_target(example)
            return not target, sum(
                len(one["content"]) for one in example["prompt"] + (target or [])
            )

        return sorted(super().examples(split), key=length)[:_EXAMPLES]


def _build_trainer(
    folder: RunFolder, stage: Stage, client: Client | None, name: Training | None = None
) -> None:
    name = name or stage
    try:
        with tempfile.TemporaryDirectory() as scratch, _weightless(), refusals_explained(name):
            stand_in = _StandIn(folder.path, Path(scratch))
            vars(stand_in)["recipe"] = _kept_in(folder.recipe, stage)
            trainer = (
                sft.build_trainer(stand_in)
                if stage == "sft"
                else grpo.build_trainer(stand_in, client)
            )
            # Transformers makes these only once it has begun to train.
            trainer.get_train_dataloader()
            trainer.create_optimizer()
    except Exception as error:
        # A run that would work must never be refused for what the stand-in lacks.
        if isinstance(error, InputError) and "meta tensor" not in str(error):
            raise
        log.info("%s: TRL's own checks must wait for the weights (%s)", name, error)


def _kept_in(recipe: Recipe, stage: Stage) -> Recipe:
    options = {key: value for key, value in getattr(recipe, stage).items() if key not in _OUTWARD}
    return recipe.model_copy(update={stage: options})


@contextmanager
def _weightless() -> Iterator[None]:
    """Models are built on the meta device and stay there, and no vLLM is started."""
    loader: Any = classmethod(_empty_model)
    with ExitStack() as stack:
        stack.enter_context(patch.object(PreTrainedModel, "from_pretrained", loader))
        stack.enter_context(patch.object(torch.nn.Module, "to", lambda module, *_, **__: module))
        stack.enter_context(patch("trl.trainer.grpo_trainer.VLLMGeneration"))
        # The stage itself says all this, and there it is true.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        yield


def _empty_model(kind: Any, /, name: str, **options: Any) -> PreTrainedModel:
    config = options.get("config") or AutoConfig.from_pretrained(name)
    config.name_or_path = name
    chosen: dict[str, Any] = {
        key: options[key] for key in ("attn_implementation", "dtype") if key in options
    }
    if chosen.get("dtype") == "auto":
        del chosen["dtype"]
    # What neither the loaders nor the config know goes to the model's class, which refuses it.
    known = {*re.findall(r"\w+", "".join(map(inspect.getsource, _LOADERS))), *dir(config)}
    chosen |= {key: value for key, value in options.items() if key not in known}
    with torch.device("meta"):
        model: PreTrainedModel = kind._from_config(config, **chosen)
    return model
