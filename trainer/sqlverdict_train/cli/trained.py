"""What `eval` and `ask` share: a model, set up as its run had it."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from sqlverdict_train.modeling.generation import Answerer
    from sqlverdict_train.run_folder.saved_models import TrainedWith

AS_TRAINED = "Default: as in the model's recipe."
KindName = Literal["sql", "gsm8k"]
PrecisionOption = Annotated[
    Literal["auto", "bf16", "fp16", "fp32"] | None,
    typer.Option(help=f"The arithmetic to answer in. {AS_TRAINED}"),
]


def open_answerer(name: str, trained: "TrainedWith", precision: PrecisionOption) -> "Answerer":
    from sqlverdict_train.modeling.devices import choose_device
    from sqlverdict_train.modeling.generation import Answerer

    if precision is None:
        # A model from a GPU must still answer on a CPU, which has no fp16.
        unfit = trained.precision == "fp16" and choose_device().is_cpu
        precision = "auto" if unfit else trained.precision
    return Answerer(name, trained.prompt, trained.eval, precision, trained.share_prompts)
