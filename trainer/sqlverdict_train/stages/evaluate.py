"""The last stage: the base model and each trained one answer the same held-out tasks."""

from sqlverdict import Client
from sqlverdict_train.kinds.scoring import held_out_options, judge
from sqlverdict_train.kinds.sources import held_out_sets
from sqlverdict_train.modeling.generation import Answerer
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import write_jsonl


def run(folder: RunFolder, client: Client | None) -> None:
    recipe = folder.recipe
    options = held_out_options(recipe.eval, recipe.reward.answer_in)
    for model, name in folder.models().items():
        answerer = Answerer(
            name, recipe.prompt, recipe.eval, recipe.model.precision, recipe.share_prompts
        )
        for split in held_out_sets(recipe):
            if (path := folder.predictions(model, split)).exists():
                continue
            examples = folder.examples(split)
            prompts = [example["prompt"] for example in examples]
            completions = answerer.answer(prompts, f"eval: {model} on {split}")
            write_jsonl(path, judge(client, examples, completions, **options))
