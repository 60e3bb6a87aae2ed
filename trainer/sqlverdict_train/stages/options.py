"""A recipe's `[sft]` and `[grpo]` tables as TRL configurations, checked before any training."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Annotated, Any, Literal, TypeVar

import torch
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from transformers import Trainer, TrainingArguments, get_scheduler
from transformers.integrations.integration_utils import get_available_reporting_integrations
from trl import GRPOConfig, SFTConfig

from sqlverdict.errors import InputError
from sqlverdict_train.config import Stage
from sqlverdict_train.config.control import LENGTH_OPTIONS
from sqlverdict_train.config.launch import INSTALL_VLLM, rollout_options
from sqlverdict_train.config.sections import Training
from sqlverdict_train.hooks.builtin.schedules import schedule_options
from sqlverdict_train.modeling.devices import check_devices, choose_device
from sqlverdict_train.run_folder.control import AsSft
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.vllm_plan import VllmPlan

_Config = TypeVar("_Config", bound=TrainingArguments)

_NO_EVAL_SET = "TRL gets no evaluation set; held-out accuracy is set under [eval]"
_SAME_PROMPT = "every stage must see the same prompt; use the keys under [prompt]"
_REFUSED = {
    "output_dir": "--out sets it",
    "resume_from_checkpoint": "the same command resumes by itself",
    "save_only_model": "a checkpoint without its optimizer cannot be resumed",
    "remove_unused_columns": "the reward needs the task's columns",
    "trust_remote_code": "models that bring their own code are not supported",
    "chat_template_kwargs": _SAME_PROMPT,
    "chat_template_path": _SAME_PROMPT,
    "eval_strategy": _NO_EVAL_SET,
    "eval_on_start": _NO_EVAL_SET,
    "load_best_model_at_end": _NO_EVAL_SET,
}
_GONE = {
    "max_prompt_length": "prompt.max_tokens",
    "warmup_ratio": "{}.warmup_steps, which under 1 is a share of the stage",
}

_COUNT = Annotated[int, Field(gt=0)]
_POSITIVE = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_NOT_NEGATIVE = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_SHARE = Annotated[float, Field(ge=0, le=1)]
_SHARED_LIMITS = {
    "per_device_train_batch_size": _COUNT,
    "gradient_accumulation_steps": _COUNT,
    "num_train_epochs": _POSITIVE,
    "learning_rate": _NOT_NEGATIVE,
    "weight_decay": _NOT_NEGATIVE,
    "save_steps": _POSITIVE,
}
# Narrower than TRL's declared types. It meets most of these mistakes only in the middle of a step,
# which for GRPO is after the whole of SFT.
_LIMITS: dict[Training, dict[str, Any]] = {
    "sft": {**_SHARED_LIMITS, "loss_type": Literal["nll", "dft"], "max_length": _COUNT},
    "grpo": {
        **_SHARED_LIMITS,
        "num_generations": _COUNT,
        "num_iterations": _COUNT,
        "max_completion_length": _COUNT,
        "vllm_mode": Literal["colocate", "server"],
        "vllm_max_model_length": _COUNT,
        "vllm_tensor_parallel_size": _COUNT,
        "temperature": _POSITIVE,
        "repetition_penalty": _POSITIVE,
        "beta": _NOT_NEGATIVE,
        "top_k": Annotated[int, Field(ge=0)],
        "top_p": _SHARE,
        "min_p": _SHARE,
        "reward_weights": Annotated[list[float], Field(min_length=1, max_length=1)],
        "loss_type": Literal["grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "luspo", "vespo"],
        "scale_rewards": Literal["group", "batch", "none", True, False],
        "importance_sampling_level": Literal["token", "sequence"],
        "multi_objective_aggregation": Literal["sum_then_normalize", "normalize_then_sum"],
    },
}
_LIMITS["control"] = _LIMITS["sft"]
_PACKAGES = {"use_vllm": "vllm", "use_liger_kernel": "liger_kernel", "deepspeed": "deepspeed"}


def sft_config(folder: RunFolder) -> SFTConfig:
    # TRL would cut long examples from the end, which is where the SQL is.
    defaults = {"max_length": None, "completion_only_loss": True}
    return _build(SFTConfig, "sft", folder, defaults)


def control_config(folder: RunFolder) -> SFTConfig:
    if problems := list(_problems(SFTConfig, "control", folder.recipe.control)):
        raise InputError(f"bad recipe: {'; '.join(problems)}")
    sft_config(folder)  # What is wrong under [sft] is named as such.
    with named_as_control():
        return sft_config(AsSft.of(folder))


@contextmanager
def named_as_control() -> Iterator[None]:
    """For SFT's code at work on the control's options."""
    try:
        yield
    except InputError as error:
        raise InputError(re.sub(r"(?<=[ \[])sft(?=\]|\.\w)", "control", str(error))) from None


def grpo_config(folder: RunFolder) -> GRPOConfig:
    recipe = folder.recipe
    defaults = {
        "max_completion_length": recipe.eval.max_new_tokens,
        "chat_template_kwargs": recipe.prompt.chat_template_kwargs,
        **rollout_options(recipe.launch.rollout),
    }
    config = _build(GRPOConfig, "grpo", folder, defaults)
    if config.use_vllm and config.vllm_mode == "colocate":
        _fit_vllm(config, folder)
    return config


def _fit_vllm(config: GRPOConfig, folder: RunFolder) -> None:
    plan, key = VllmPlan.of(folder.recipe, folder), "grpo.vllm_tensor_parallel_size"
    split, processes = config.vllm_tensor_parallel_size, folder.recipe.launch.world_size
    plan.check_split(key, split)
    if processes % split:
        raise InputError(
            f"bad recipe: {key}: {split} does not divide the run's {processes} training "
            "processes: change it, or launch.devices"
        )
    # Else vLLM wants room for a sequence as long as the model's whole context.
    config.vllm_max_model_length = config.vllm_max_model_length or plan.longest_sequence


def _build(
    kind: type[_Config], stage: Stage, folder: RunFolder, defaults: Mapping[str, Any]
) -> _Config:
    options: dict[str, Any] = getattr(folder.recipe, stage)
    if problems := list(_problems(kind, stage, options)):
        raise InputError(f"bad recipe: {'; '.join(problems)}")
    device = choose_device(folder.recipe.model.precision)
    check_devices(device, folder.recipe.launch)
    settings: dict[str, Any] = {
        "output_dir": str(folder.stage(stage)),
        "seed": folder.recipe.seed,
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_steps": 100,
        "save_total_limit": 2,
        "disable_tqdm": True,
        "use_cpu": device.is_cpu,
        "dataloader_pin_memory": device.type == "cuda",
        "bf16": device.precision == "bf16" and not options.get("fp16"),
        "fp16": device.precision == "fp16" and not options.get("bf16"),
        **schedule_options(folder.recipe, stage),
        **defaults,
    }
    if "gradient_checkpointing" not in options:  # The older name of the same option.
        settings["activation_checkpointing"] = not device.is_cpu
    settings |= options
    if "WORLD_SIZE" not in os.environ and (processes := folder.recipe.launch.world_size) > 1:
        # Only a check, in one process. TRL's rules are about the batch of them all.
        size = settings.get("per_device_train_batch_size", kind.per_device_train_batch_size)
        settings["per_device_train_batch_size"] = size * processes
    try:
        config = kind(**settings)
        _try_optimizer(config)
    except (ValueError, TypeError, ImportError, ZeroDivisionError, OSError) as error:
        raise InputError(f"bad recipe: [{stage}]: {error}") from None
    available = get_available_reporting_integrations()  # type: ignore[no-untyped-call]
    if missing := sorted(set(config.report_to or ()).difference(available)):
        raise InputError(
            f"bad recipe: {stage}.report_to: {missing[0]} is unknown or not installed "
            f"(installed: {', '.join(available) or 'none'})"
        )
    return config


def _try_optimizer(config: TrainingArguments) -> None:
    """A trainer makes its optimizer and schedule only once it has begun to train."""
    stand_in: Any = torch.nn.Linear(1, 1)
    if not config.optim_target_modules:  # Those name layers of the real model.
        Trainer.get_optimizer_cls_and_kwargs(config, stand_in)
    betas = (float(config.adam_beta1), float(config.adam_beta2))
    optimizer = torch.optim.AdamW(stand_in.parameters(), config.learning_rate, betas)
    extra: Any = config.lr_scheduler_kwargs
    get_scheduler(config.lr_scheduler_type, optimizer, 1, 1_000_000, extra)


def _problems(kind: type[_Config], stage: Training, options: Mapping[str, Any]) -> Iterator[str]:
    types = {field.name: field.type for field in dataclasses.fields(kind) if field.init}
    for name, value in options.items():
        if name in _GONE and name not in types:
            yield f"{stage}.{name}: TRL no longer has it; set {_GONE[name].format(stage)}"
        elif name not in types:
            close = get_close_matches(name, types, n=1)
            cure = f" (did you mean {stage}.{close[0]}?)" if close else ""
            yield f"{stage}.{name}: not an option of TRL's {kind.__name__}{cure}"
        elif name in _REFUSED and value not in (False, "no"):
            yield f"{stage}.{name}: cannot be set, because {_REFUSED[name]}"
        elif stage == "control" and name in LENGTH_OPTIONS:
            yield f"control.{name}: cannot be set, because the control trains as long as GRPO did"
        elif name == "max_steps" and value == 0:
            yield f"{stage}.max_steps: must not be 0; to skip a stage, leave it out of `stages`"
        elif isinstance(value, float) and math.isnan(value):
            yield f"{stage}.{name}: must be a number, not nan"
        elif problem := _value_problem(_LIMITS[stage].get(name, types[name]), value):
            yield f"{stage}.{name}: {problem}, not {value!r}"
        elif name in _PACKAGES and value and find_spec(package := _PACKAGES[name]) is None:
            cure = INSTALL_VLLM if package == "vllm" else "install it"
            yield f"{stage}.{name}: needs the package {package}; {cure}"


def _value_problem(expected: Any, value: object) -> str | None:
    adapter = TypeAdapter(expected, config=ConfigDict(strict=True, arbitrary_types_allowed=True))
    try:
        adapter.validate_python(value)
    except ValidationError as error:
        return error.errors()[0]["msg"]
    return None
