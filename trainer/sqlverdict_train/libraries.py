"""What has to be settled before torch and the Hugging Face libraries are imported."""

import os
from importlib.util import find_spec

from sqlverdict.errors import InputError

_TRAIN_EXTRA = ("torch", "transformers", "trl", "datasets", "peft", "accelerate")


def require_train_extra(alternative: str = "") -> None:
    if missing := [name for name in _TRAIN_EXTRA if find_spec(name) is None]:
        raise InputError(
            f"this command needs the training libraries (missing: {', '.join(missing)}). "
            "In a clone, run: scripts/setup train (for .venv), or pip install '.[train]'. "
            "Without one: pip install 'sqlverdict[train] @ git+URL', with the repository's URL."
            + (alternative and f" {alternative}")
        )


def set_library_environment() -> None:
    """The libraries read these once, on import. Child processes inherit them."""
    # A blank line of a .env file means "unset", but they would take "" for a URL or a number.
    for name, value in list(os.environ.items()):
        if name.startswith(("HF_", "WANDB_")) and not value:
            del os.environ[name]
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL's telemetry goes through the hub's.
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # On a GPU, Transformers would fetch and run code from the hub, and crash where it cannot.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    # Bars that redraw themselves are unreadable in a log; progress is reported in lines.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
