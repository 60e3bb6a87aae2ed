"""Tiny random models, and trainers that are handed the same rollouts."""

import random

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import GRPOConfig

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_CPU = DEVICE == "cpu"
WORDS = 24
END = 0
SCHEMA = [5 + at % 17 for at in range(150)]  # Longer than an attention block.
PROMPTS = [[*SCHEMA, 1, 2], [*SCHEMA, 1, 3, 4, 4], [*SCHEMA[:40], 2], [3, 2, 1]]


def text(tokens):
    return " ".join(f"w{token}" for token in tokens)


def on_device(rows):
    return torch.tensor(rows, device=DEVICE)


def save_model(folder, architecture, **options):
    vocabulary = Tokenizer(models.WordLevel({f"w{at}": at for at in range(WORDS)}, "w1"))
    vocabulary.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, eos_token="w0", pad_token="w0"
    ).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = AutoConfig.for_model(
        architecture,
        vocab_size=WORDS,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=END,
        **sizes | options,
    )
    model = AutoModelForCausalLM.from_config(config)
    model.generation_config.eos_token_id = [END, 11, 13]  # So that completions end at odd times.
    model.save_pretrained(folder)
    return str(folder)


def reward(prompts, completion_ids, **_):
    """The second prompt's rows all earn the same, so they have no advantage."""
    return [
        1.0 if prompt == text(PROMPTS[1]) else float(sum(tokens) % 3)
        for prompt, tokens in zip(prompts, completion_ids, strict=True)
    ]


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.steps.append(
            {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
        )


def passes(model):
    """Fills with the number of tokens in each pass, and whether it built a graph."""
    seen = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, output: seen.append((inputs[0].numel(), torch.is_grad_enabled()))
    )
    return seen


def build(kind, model, out, lora=False, trainer_options=None, dtype="float32", **options):
    settings = {
        "max_steps": 2,
        "num_generations": 4,
        "per_device_train_batch_size": 16,
        "max_completion_length": 12,
        "optim": "sgd",  # Adam would blow rounding up into different weights for the second step.
        "learning_rate": 0.05,
        "max_grad_norm": 0,
        "activation_checkpointing": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": ON_CPU,
        "bf16": False,
        "disable_tqdm": True,
    }
    adapters = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    torch.manual_seed(0)
    return kind(
        model=AutoModelForCausalLM.from_pretrained(model, dtype=dtype),
        reward_funcs=reward,
        args=GRPOConfig(str(out), **settings | options),
        train_dataset=Dataset.from_dict({"prompt": [text(prompt) for prompt in PROMPTS]}),
        processing_class=PreTrainedTokenizerFast.from_pretrained(model),
        peft_config=adapters if lora else None,
        **trainer_options or {},
    )


def train_on_fixed_rollouts(trainer):
    """Each step's metrics and gradients. Few words make rows that share starts or are equal."""
    chance = random.Random(trainer.accelerator.process_index)

    def rollouts(prompts, *_):
        starts = [chance.choices([1, 2], k=chance.randrange(8)) for _ in prompts]
        return [[*start, chance.choice([END, END, 7])] for start in starts], None, None

    trainer._generate_single_turn = rollouts
    trainer.add_callback(gradients := Gradients())
    trainer.train()
    return trainer.state.log_history[:-1], gradients.steps


def assert_same_training(ours, stock, metrics=("loss",)):
    assert len(ours[1]) == len(stock[1]) >= 2
    for our_logs, stock_logs in zip(ours[0], stock[0], strict=True):
        for name in metrics:
            got, wanted = our_logs.get(name, 0), stock_logs.get(name, 0)
            assert abs(got - wanted) <= 1e-4 * abs(wanted) + 1e-7, name
    for our_step, stock_step in zip(ours[1], stock[1], strict=True):
        assert our_step.keys() == stock_step.keys()
        for name, wanted in stock_step.items():
            assert wanted.norm() > 0
            assert (our_step[name] - wanted).norm() <= 1e-4 * wanted.norm(), name
