"""The peak memory of one process, in bytes by part."""

import math
from collections.abc import Mapping

from sqlverdict_train.config import Recipe
from sqlverdict_train.modeling.devices import Device
from sqlverdict_train.modeling.shared_prefix.activations import MOST_BYTES
from sqlverdict_train.stages.estimate.machine import GIB
from sqlverdict_train.stages.estimate.plan import StagePlan
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Rows

Parts = dict[str, float]

#: Python with torch and TRL, measured.
LIBRARIES = 0.68 * GIB
#: A CUDA context with its kernels and workspaces. Not measured.
_CUDA_CONTEXT = 0.6 * GIB
#: What an allocator holds for each byte of short-lived tensors. The CPU's is fitted to
#: benchmarks/memory.py, and the GPU's is not measured.
_CPU_SLACK = 2.2
_GPU_SLACK = 1.2
#: TRL's output head makes logits for this many tokens and words at a time.
_TILE_TOKENS, _TILE_WORDS = 4096, 32768


def total(parts: Mapping[str, float]) -> float:
    return sum(parts.values())


def training(plan: StagePlan, card: float) -> Parts:
    """On the device that trains. `card` is its size, of which vLLM takes a share."""
    shape, processes = plan.shape, plan.processes

    def own(size: float, from_stage: int) -> float:
        return size / processes if plan.zero_stage >= from_stage else size

    weights = shape.parameters * plan.weight_bytes + plan.adapter_bytes
    held: Parts = {
        "weights": own(weights, 3),
        "optimizer": own(plan.optimizer_bytes, 1),
        "reference model": own(plan.reference_bytes, 3),
        **_runtime(plan.device),
    }
    if plan.zero_stage == 3:
        held["gathered weights"] = (shape.head + 2 * shape.layer) * plan.compute_bytes
    elif processes > 1 and not plan.zero_stage:
        held["DDP buckets"] = plan.trained_bytes
    for part in offloaded(plan):
        del held[part]
    learning = _backward_pass(plan, own(plan.trained_bytes, 2))
    if plan.stage == "sft" or plan.vllm_mode == "server":
        return held | learning
    if plan.vllm_mode == "colocate":
        share = {"vLLM": plan.config.vllm_gpu_memory_utilization * card}
        if plan.config.vllm_enable_sleep_mode:
            return held | max(learning, share, key=total)
        return held | learning | share
    return held | _reused(plan) | max(learning, _rollouts(plan), key=total)


def offloaded(plan: StagePlan) -> list[str]:
    """The parts that DeepSpeed keeps off the card."""
    keys = {"optimizer": "offload_optimizer.device", "weights": "offload_param.device"}
    away = [part for part, key in keys.items() if plan.deepspeed(key) in ("cpu", "nvme")]
    return [] if plan.device.is_cpu else away


def host(plan: StagePlan) -> Parts:
    """Beside a GPU, for all of a node's processes: the weights pass through on their way to it."""
    processes = len(plan.recipe.launch.policy_devices)
    weights = plan.shape.parameters * plan.weight_bytes
    # Weights that need no conversion are mapped from their files, and shared.
    converted = plan.weight_bytes != plan.shape.stored and not plan.deepspeed("stage")
    parts = {"libraries": processes * LIBRARIES, "loading": processes * weights * converted}
    if (plan.zero_stage or plan.adapter_bytes) and not plan.keeps_adapters:
        parts["loading"] = max(parts["loading"], 4 * plan.shape.parameters)  # To merge or save.
    if plan.deepspeed("offload_optimizer.device") == "cpu":
        parts["optimizer"] = plan.optimizer_bytes / plan.recipe.launch.nodes
    return parts


def vllm(plan: StagePlan, devices: int) -> Parts:
    """The least that vLLM starts with, on each of its devices."""
    shape, config = plan.shape, plan.config
    longest = plan.rows.largest_batch(1, plan.rows.count).longest + _completion_tokens(plan)
    tokens = config.vllm_max_model_length or longest
    return {
        "weights": 2 * shape.parameters / devices,
        "KV cache": 2 * 2 * shape.layers * shape.keys * tokens / devices,
        "activations": _passing(shape, 2) * _TILE_TOKENS,
    }


def evaluation(recipe: Recipe, shape: Shape, rows: Rows, device: Device) -> Parts:
    size, compute = min(recipe.eval.batch_size, rows.count), device.dtype.itemsize
    weight = 4 if device.is_cpu else compute
    batch = rows.largest_batch(size, math.ceil(rows.count / size))
    shares = recipe.share_prompts and shape.can_share
    read = batch.distinct if shares else size * batch.longest
    cached = size * (
        batch.longest + recipe.episodes.mean_tokens_after_prompt(recipe.eval.max_new_tokens)
    )
    return {
        "weights": shape.parameters * weight,
        "autocast copies": shape.parameters * compute * (compute < weight),
        "loading": shape.parameters * shape.stored * (device.is_cpu and shape.stored != weight),
        **_decoding(shape, device, size, read, cached, compute),
        **_runtime(device),
    }


def _runtime(device: Device) -> Parts:
    return {"libraries": LIBRARIES} if device.is_cpu else {"CUDA context": _CUDA_CONTEXT}


def _slack(device: Device) -> float:
    return _CPU_SLACK if device.is_cpu else _GPU_SLACK


def _completion_tokens(plan: StagePlan) -> int:
    turn = int(plan.config.max_completion_length or plan.recipe.eval.max_new_tokens)
    return plan.recipe.episodes.mean_tokens_after_prompt(turn)


def _batch_tokens(plan: StagePlan) -> tuple[int, int]:
    """Tokens in the largest micro-batch, and those of them that are scored."""
    config, size, batches = plan.config, plan.batch, plan.steps * plan.accumulation
    if plan.stage == "sft":
        batch = plan.rows.largest_batch(size, batches, config.max_length)
        size = min(size, plan.rows.count)
        if config.packing:
            return size * (config.max_length or batch.longest), size * batch.longest
        return batch.distinct if plan.shares_prompts else size * batch.longest, size * batch.answer
    # TRL shuffles a rollout's rows. Those of one step are then sorted by prompt again.
    rows = size if config.steps_per_generation <= plan.accumulation else _rollout_rows(plan)
    batch = plan.rows.largest_batch(min(math.ceil(rows / config.num_generations), size), batches)
    scored = size * _completion_tokens(plan)
    return scored + (batch.distinct if plan.shares_prompts else size * batch.longest), scored


def _rollout_rows(plan: StagePlan) -> int:
    return plan.batch * int(plan.config.steps_per_generation)


def _backward_pass(plan: StagePlan, gradients: float) -> Parts:
    shape, lora = plan.shape, plan.recipe.lora
    weight, compute = plan.weight_bytes, plan.compute_bytes
    tokens, scored = _batch_tokens(plan)
    # For each token, a layer keeps: its norms' inputs in fp32, attention's inputs and output, and
    # the gate, its activation and what that multiplies.
    kept = 8 * shape.hidden + compute * (2 * shape.queries + 2 * shape.keys + 3 * shape.mlp)
    # A trained matrix also keeps its input, which autocast copies for each that reads it.
    if lora.enabled:
        copies = 1 if compute < 4 else 0.5
        kept += int(copies * compute * shape.adapters(lora).inputs / shape.layers)
    else:
        copies = 5 if compute < weight else 2
        kept += (2 * weight + copies * compute) * shape.hidden + compute * shape.mlp
    stored, passing = shape.layers * kept, _passing(shape, compute)
    if plan.checkpoints_activations:
        stored, passing = shape.layers * shape.hidden * weight, passing + kept
    held = tokens * _slack(plan.device)
    # A step's first backward pass makes the gradients in the room that activations give up.
    given_up = min(held * stored, gradients) if plan.accumulation == 1 else 0
    if plan.device.is_cpu and not plan.shares_prompts:
        scored = tokens  # Without Triton, TRL's head projects every position.
    # Triton works inside the tile. torch makes fp32 copies of it.
    tile = min(scored, _TILE_TOKENS) * min(shape.vocabulary, _TILE_WORDS)
    logits = tile * (compute + 12 * plan.device.is_cpu)
    # Autocast keeps its copy of a trained matrix for the pass. A frozen one's goes with the graph.
    keeps_copies = compute < weight and not (lora.enabled and plan.checkpoints_activations)
    copied = (shape.parameters - shape.head) * compute * keeps_copies * (plan.zero_stage < 3)
    return {
        "gradients": gradients,
        "autocast copies": copied,
        "activations": held * (stored + passing) - given_up,
        "logits": logits + (0 if lora.enabled else 4 * shape.head),  # And the head's own gradient.
    }


def _rollouts(plan: StagePlan) -> Parts:
    shape, rows, new = plan.shape, _rollout_rows(plan), _completion_tokens(plan)
    weight, compute = plan.weight_bytes, plan.compute_bytes
    prompts = math.ceil(rows / plan.config.num_generations)
    batch = plan.rows.largest_batch(prompts, plan.steps)
    read = batch.distinct if plan.shares_prompts else rows * batch.longest
    # After its first turn, each episode has a prompt of its own.
    is_shared = plan.shares_prompts and not plan.recipe.episodes.enabled
    cached = (prompts if is_shared else rows) * batch.longest + rows * new
    copies = compute < weight and not plan.recipe.lora.enabled and plan.zero_stage < 3
    return {
        "autocast copies": shape.parameters * compute * copies,
        **_decoding(shape, plan.device, rows, read, cached, compute),
    }


def _reused(plan: StagePlan) -> Parts:
    """What `ActivationCache` keeps of a rollout for the training pass."""
    plain = plan.compute_bytes == 4 and not (plan.adapter_bytes or plan.checkpoints_activations)
    if not (plain and plan.device.is_cpu and plan.shares_prompts):
        return {}
    shape, rows = plan.shape, _rollout_rows(plan)
    batch = plan.rows.largest_batch(math.ceil(rows / plan.config.num_generations), plan.steps)
    outputs = shape.layers * (shape.queries + 2 * (shape.keys + shape.hidden + shape.mlp))
    tokens = batch.distinct + rows * _completion_tokens(plan)
    return {"rollout activations": min(4 * outputs * tokens, MOST_BYTES)}


def _decoding(
    shape: Shape, device: Device, rows: int, read: int, cached: int, compute: int
) -> Parts:
    """`read` tokens go through the first pass, and `cached` are kept by the last."""
    return {
        "KV cache": cached * shape.layers * 2 * shape.keys * compute * _slack(device),
        "activations": read * _passing(shape, compute) * _slack(device),
        "logits": 12 * rows * shape.vocabulary,
    }


def _passing(shape: Shape, compute: int) -> int:
    """What one layer holds for a token while it runs."""
    return 3 * compute * shape.mlp + 16 * shape.hidden
