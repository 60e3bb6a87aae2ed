"""Says when a metric crosses a threshold that often comes before a failed run."""

import math
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict_train.config.hooks import WarningSettings
from sqlverdict_train.hooks.base import Hook


class Warnings(Hook):
    def __init__(self, settings: WarningSettings) -> None:
        self._settings = settings

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        limits, logs, step = self._settings, kwargs["logs"], state.global_step

        # SFT logs an entropy too, and bringing that one down is its purpose.
        entropy = logs.get("entropy") if self.run.stage == "grpo" else None
        early = step <= limits.entropy_until_step
        if early and entropy is not None and entropy < limits.min_entropy:
            self.run.warn(
                "entropy",
                f"entropy is {entropy:.3g}, under hooks.warnings.min_entropy "
                f"({limits.min_entropy:g}): the model may have stopped exploring. Raise "
                "grpo.temperature, or add a bonus under [hooks.entropy]",
            )

        norm = logs.get("grad_norm")
        if norm is not None and (math.isnan(norm) or norm > limits.max_grad_norm):
            self.run.warn(
                "grad_norm",
                f"the gradient norm is {norm:.3g}, over hooks.warnings.max_grad_norm "
                f"({limits.max_grad_norm:g}). If that lasts, lower {self.run.stage}.learning_rate",
            )

        reward = logs.get("rewards/gsm8k_format/mean")
        late = step > limits.format_after_step
        if late and reward is not None and reward < limits.min_format_reward:
            self.run.warn(
                "format",
                f"the format reward is {reward:.3g}, under hooks.warnings.min_format_reward "
                f"({limits.min_format_reward:g}): answers may be cut short. Raise "
                "grpo.max_completion_length or gsm8k.format_weight",
            )
