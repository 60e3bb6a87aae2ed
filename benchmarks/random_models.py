"""Models with random weights and a tokenizer made from the samples, which need no network."""

from functools import cache
from typing import Any

from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import read_tasks

_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    name: dict(zip(_KEYS, sizes, strict=True))
    for name, sizes in {
        "Qwen2.5-1.5B": (151_936, 1536, 8960, 28, 12, 2),
        "Qwen2.5-0.5B": (151_936, 896, 4864, 24, 14, 2),
        "tiny": (2048, 128, 256, 2, 4, 2),
    }.items()
}


@cache
def sample_tokenizer() -> Any:
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    tasks = read_tasks(sample_tasks("train"))
    texts = [f"{task.question}\n```sql\n{task.golds[0]}\n```" for task in tasks]
    words: Any = ByteLevelBPETokenizer()
    size = SHAPES["tiny"]["vocab_size"]
    words.train_from_iterator(texts, size, special_tokens=["<end>"], show_progress=False)
    build: Any = PreTrainedTokenizerFast
    return build(tokenizer_object=words._tokenizer, eos_token="<end>", pad_token="<end>")


def random_model(shape: str, device: str, **options: Any) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    end = sample_tokenizer().eos_token_id
    config = AutoConfig.for_model(
        "qwen2", **SHAPES[shape], tie_word_embeddings=True, eos_token_id=end, **options
    )
    build: Any = AutoModelForCausalLM.from_config
    torch.manual_seed(0)
    with torch.device(device):
        return build(config, dtype="float32")
