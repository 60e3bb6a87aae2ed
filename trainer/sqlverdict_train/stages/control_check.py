"""What `prepare` would have refused, for a control that is added to a run under way or finished."""

from sqlverdict import Client
from sqlverdict_train.kinds.sets import set_names
from sqlverdict_train.modeling.devices import check_gpu
from sqlverdict_train.modeling.models import load_tokenizer
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.estimate.check import check_resources
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Workload
from sqlverdict_train.stages.rehearsal import rehearse_control


def run(folder: RunFolder, client: Client | None) -> None:
    begin(Part.CHECKS)
    recipe = folder.recipe
    check_gpu(recipe)
    rehearse_control(folder)
    examples = {name: folder.examples(name) for name in set_names(recipe)}
    workload = Workload(recipe, load_tokenizer(recipe.model.name), examples)
    check_resources(folder, Shape(recipe.model.name), workload, only_control=True)
