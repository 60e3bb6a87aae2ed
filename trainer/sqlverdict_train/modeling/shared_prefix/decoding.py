"""Generation that keeps one cache per distinct prompt, and runs equal rows as one."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from sqlverdict_train.modeling.shared_prefix import attention

#: From logits (branches, vocabulary) and a count, that many tokens for each branch.
Chooser = Callable[[Tensor, int], Tensor]

_SPARE_COLUMNS = 64


def greedy(logits: Tensor, count: int) -> Tensor:
    return logits.argmax(dim=1, keepdim=True).expand(-1, count)


class _Branch:
    """Rows that have the same prompt and, so far, the same completion."""

    def __init__(self, prompt: int, rows: list[int], columns: list[int]) -> None:
        self.prompt = prompt
        self.rows = rows
        #: Where the completion's tokens lie in the prompt's cache.
        self.columns = columns


class _Cache:
    """Keys and values as (prompts, heads, columns, head size): a prompt, then all its branches."""

    def __init__(self, tree: attention.PrefixTree, device: torch.device) -> None:
        self._tree: attention.TreeLayout | None = attention.TreeLayout(tree, device)
        self._device = device
        self._lengths = [len(path) for path in tree.paths]
        self._prompts = list(range(len(tree.paths)))
        self._used = max(self._lengths)
        self._prompt_nodes = torch.tensor(_padded(tree.paths), device=device)
        self._layers: dict[int, list[Tensor]] = {}

    def advance(self, branches: Sequence[_Branch]) -> None:
        """Make room for one more token of each branch, which the next pass brings in this order."""
        self._tree = None
        self._forget_all_but({branch.prompt for branch in branches})
        members: dict[int, list[int]] = {prompt: [] for prompt in self._prompts}
        for at, branch in enumerate(branches):
            branch.columns.append(self._used + len(members[branch.prompt]))
            members[branch.prompt].append(at)
        seats = _padded(list(members.values()))
        width = len(seats[0])
        first_seat = {prompt: at * width - self._used for at, prompt in enumerate(self._prompts)}
        places = [first_seat[branch.prompt] + branch.columns[-1] for branch in branches]
        self._used += width
        lengths = torch.tensor([self._lengths[branch.prompt] for branch in branches])
        visible = torch.arange(self._used) < lengths[:, None]
        visible.scatter_(1, torch.tensor([branch.columns for branch in branches]), True)
        self._visible = visible[torch.tensor(seats)][:, None]
        self._seats = torch.tensor(seats, device=self._device)
        self._places = torch.tensor(places, device=self._device)
        self._mask: Tensor | None = None

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **how: Any) -> Tensor:
        if self._tree:
            self._layers[layer] = [_by_prompt(x, self._prompt_nodes) for x in (key, value)]
            return self._tree.attend(layer, query, key, value, **how)
        if self._mask is None:
            self._mask = attention.additive_mask(self._visible, query, key)
        self._layers[layer] = [
            self._append(stored, _by_prompt(new, self._seats))
            for stored, new in zip(self._layers[layer], (key, value), strict=True)
        ]
        keys, values = (stored[:, :, : self._used] for stored in self._layers[layer])
        mixed = attention.grouped_attention(
            _by_prompt(query, self._seats), keys, values, self._mask, **how
        )
        return mixed.transpose(1, 2).flatten(0, 1)[self._places][None]

    def _append(self, stored: Tensor, new: Tensor) -> Tensor:
        if stored.size(2) < self._used:
            spare = max(_SPARE_COLUMNS, new.size(2), self._used // 4)
            stored = torch.nn.functional.pad(stored, (0, 0, 0, spare))
        stored[:, :, self._used - new.size(2) : self._used] = new
        return stored

    def _forget_all_but(self, live: set[int]) -> None:
        # Copying the cache costs about as much as a step, so finished prompts leave in bunches.
        if len(live) <= 0.75 * len(self._prompts):
            kept = [at for at, prompt in enumerate(self._prompts) if prompt in live]
            self._prompts = [self._prompts[at] for at in kept]
            for layer, stored in self._layers.items():
                self._layers[layer] = [tensor[kept] for tensor in stored]


def _padded(rows: Sequence[list[int]]) -> list[list[int]]:
    """Rows of one length. The padding names a real token, whose result is masked or dropped."""
    width = max(map(len, rows))
    return [row + [0] * (width - len(row)) for row in rows]


def _by_prompt(packed: Tensor, index: Tensor) -> Tensor:
    return packed[0][:, index].transpose(0, 1)


@torch.no_grad()
def generate(
    model: Any, prompts: Sequence[list[int]], choose: Chooser, ends: Collection[int], limit: int
) -> list[list[int]]:
    """Each prompt's completion: up to `limit` tokens, with the end token if one came."""
    attention.use_tree_attention(model.config)
    rows_of: dict[tuple[int, ...], list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows_of.setdefault(tuple(prompt), []).append(row)
    branches = [_Branch(at, rows, []) for at, rows in enumerate(rows_of.values())]
    tree = attention.PrefixTree.of([list(prompt) for prompt in rows_of])
    cache = _Cache(tree, model.device)
    inputs = attention.packed_inputs(tree.tokens, tree.depths, cache, model.device)
    inputs["logits_to_keep"] = torch.tensor([path[-1] for path in tree.paths], device=model.device)

    completions: list[list[int]] = [[] for _ in prompts]
    for step in range(limit):
        logits = model(**inputs).logits[0].float()
        drawn = choose(logits, max(len(branch.rows) for branch in branches)).tolist()
        parents, branches = branches, []
        for parent, tokens in zip(parents, drawn, strict=True):
            forks: dict[int, list[int]] = {}
            for row, token in zip(parent.rows, tokens, strict=False):
                completions[row].append(token)
                if token not in ends:
                    forks.setdefault(token, []).append(row)
            branches += (_Branch(parent.prompt, rows, [*parent.columns]) for rows in forks.values())
        if not branches or step + 1 == limit:
            break
        cache.advance(branches)
        newest = [completions[branch.rows[0]][-1] for branch in branches]
        positions = [len(prompts[branch.rows[0]]) + step for branch in branches]
        inputs = attention.packed_inputs(newest, positions, cache, model.device)
    return completions
