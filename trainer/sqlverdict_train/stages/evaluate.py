"""The last stage: the base model and each trained one answer the same held-out tasks."""

from collections.abc import Callable

from sqlverdict import Client
from sqlverdict.evaluation.generator import Generator
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds.answering import Answering
from sqlverdict_train.kinds.grading import held_out_options, judge
from sqlverdict_train.kinds.sets import held_out_sets
from sqlverdict_train.modeling.devices import warn_of_unused_gpu
from sqlverdict_train.modeling.vllm_engine import generator_class
from sqlverdict_train.progress import begin
from sqlverdict_train.run_folder.figures import with_left_out
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import write_jsonl


def _saved_model(name: str, recipe: Recipe) -> Generator:
    kind = generator_class(recipe.uses_vllm())
    return kind(name, recipe.prompt, recipe.eval, recipe.model.precision, recipe.share_prompts)


def run(
    folder: RunFolder,
    client: Client | None,
    open_generator: Callable[[str, Recipe], Generator] = _saved_model,
) -> None:
    recipe = folder.recipe
    warn_of_unused_gpu()
    options = held_out_options(recipe.eval, recipe.reward.answer_in)
    for model, name in folder.models().items():
        generator = None
        for split in held_out_sets(recipe):
            if not (path := folder.predictions(model, split)).exists():
                begin(work := f"{model} on {split}")
                generator = generator or open_generator(name, recipe)
                examples = folder.examples(split)
                answering = Answering.through(client, generator, recipe.episodes)
                replies = answering.greedy(examples, f"eval: {work}")
                judged = judge(client, examples, replies, **options)
                write_jsonl(path, with_left_out(folder, split, judged))
