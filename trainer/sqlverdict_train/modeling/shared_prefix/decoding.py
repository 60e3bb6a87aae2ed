"""Generation that keeps one cache per distinct prompt, and runs equal rows as one."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sqlverdict_train.modeling.shared_prefix import attention
from sqlverdict_train.modeling.shared_prefix.activations import ActivationCache
from sqlverdict_train.modeling.shared_prefix.decoder import Decoder
from sqlverdict_train.modeling.shared_prefix.tree import PrefixTree

#: From logits (branches, vocabulary) and a count, that many tokens for each branch.
Chooser = Callable[[Tensor, int], Tensor]

# The cache grows by a multiple of this, which also keeps the mask's rows aligned for CUDA.
_COLUMNS = 64


def greedy(logits: Tensor, count: int) -> Tensor:
    return logits.argmax(dim=1, keepdim=True).expand(-1, count)


class _Branch(NamedTuple):
    """Rows that have the same prompt and, so far, the same completion."""

    prompt: int
    rows: list[int]
    #: The place, among the branches of the step before, of the one that this continues.
    parent: int


class _Cache:
    """Keys and values as (prompts, heads, columns, head size): a prompt, then all its branches.

    Each branch has a seat at its prompt, and each step adds a column for every seat. The mask
    stays on the device, and is copied only when a branch forks or ends.
    """

    #: As (prompts, queries to a key head, seats, columns).
    _mask: Tensor

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._tree: attention.TreeLayout | None = attention.TreeLayout(tree, device)
        self._device = device
        self._lengths = [len(path) for path in tree.paths]
        self._prompts = list(range(len(tree.paths)))
        self._used = max(self._lengths)
        #: For each seat, the packed token that fills it. For each branch, its seat.
        self._seats = torch.tensor(_padded(tree.paths), device=device)
        self._places = torch.arange(len(tree.paths), device=device)
        self._layers: list[list[Tensor]] = []

    def advance(self, branches: Sequence[_Branch]) -> None:
        """Make room for one more token of each branch, which the next pass brings in this order."""
        if self._tree or [one.parent for one in branches] != list(range(len(self._places))):
            self._seat(branches)
        self._tree = None
        start, self._used = self._used, self._used + self._seats.size(1)
        if (room := self._mask.size(3)) < self._used:
            more = self._used + self._used // 4 - room
            more += -(room + more) % _COLUMNS
            self._mask = torch.nn.functional.pad(self._mask, (0, more), value=-torch.inf)
            for stored in self._layers:
                stored[:] = (torch.nn.functional.pad(one, (0, 0, 0, more)) for one in stored)
        self._mask[..., start : self._used].diagonal(dim1=2, dim2=3).zero_()
        self._visible = self._mask.flatten(1, 2)[:, None, :, : self._used]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, **how: Any) -> Tensor:
        # Under autocast, the rotation has left queries and keys in fp32.
        query, key = query.to(value.dtype), key.to(value.dtype)
        if self._tree:
            if not layer:
                self._start_mask(query.size(1) // key.size(1), value.dtype)
            self._layers.append([self._seated(key), self._seated(value)])
            return self._tree.attend(layer, query, key, value, **how)
        keys, values = (stored[:, :, : self._used] for stored in self._layers[layer])
        width = self._seats.size(1)
        keys[:, :, -width:], values[:, :, -width:] = self._seated(key), self._seated(value)
        mixed = attention.grouped_attention(self._seated(query), keys, values, self._visible, **how)
        mixed = mixed.transpose(1, 2).flatten(0, 1)
        return (mixed if self._is_full else mixed.index_select(0, self._places))[None]

    @property
    def _is_full(self) -> bool:
        """Every seat has a branch, so the packed tokens already lie in the seats' order."""
        return not self._tree and self._seats.numel() == len(self._places)

    def _seated(self, packed: Tensor) -> Tensor:
        tokens = packed[0].transpose(0, 1)
        if not self._is_full:
            tokens = tokens.index_select(0, self._seats.flatten())
        return torch.unflatten(tokens, 0, self._seats.shape).transpose(1, 2)

    def _start_mask(self, group: int, dtype: torch.dtype) -> None:
        lengths = torch.tensor(self._lengths, device=self._device)
        visible = torch.arange(self._used, device=self._device) < lengths[:, None]
        self._mask = attention.additive_mask(visible, dtype)[:, None, None].repeat(1, group, 1, 1)

    def _seat(self, branches: Sequence[_Branch]) -> None:
        parents = self._places[torch.tensor([one.parent for one in branches], device=self._device)]
        self._forget_all_but({branch.prompt for branch in branches})
        members: dict[int, list[int]] = {prompt: [] for prompt in self._prompts}
        for at, branch in enumerate(branches):
            members[branch.prompt].append(at)
        width = max(map(len, members.values()))
        places = [
            first * width + seat
            for first, seated in enumerate(members.values())
            for seat in range(len(seated))
        ]
        self._seats = torch.tensor(_padded(list(members.values())), device=self._device)
        self._places = torch.tensor(places, device=self._device)
        rows = self._mask[:, 0].flatten(0, 1)[parents[self._seats]]
        self._mask = rows[:, None].repeat(1, self._mask.size(1), 1, 1)

    def _forget_all_but(self, live: set[int]) -> None:
        # Copying the cache costs about as much as a step, so finished prompts leave in bunches.
        if len(live) <= 0.75 * len(self._prompts):
            kept = [at for at, prompt in enumerate(self._prompts) if prompt in live]
            self._prompts = [self._prompts[at] for at in kept]
            for stored in self._layers:
                stored[:] = (one[kept] for one in stored)


def _padded(rows: Sequence[list[int]]) -> list[list[int]]:
    """Rows of one length. The padding names a real token, whose result is masked or dropped."""
    width = max(map(len, rows))
    return [row + [0] * (width - len(row)) for row in rows]


def generate(
    model: Any,
    prompts: Sequence[list[int]],
    choose: Chooser,
    ends: Collection[int],
    limit: int,
    kept: ActivationCache | None = None,
) -> list[list[int]]:
    """Each prompt's completion: up to `limit` tokens, with the end token if one came."""
    # In inference mode, autocast would cast every weight again for each token.
    mode: Any = (
        torch.no_grad if torch.is_autocast_enabled(model.device.type) else torch.inference_mode
    )
    with mode(), attention.without_cudnn():
        return _generate(model, prompts, choose, ends, limit, kept)


def _generate(
    model: Any,
    prompts: Sequence[list[int]],
    choose: Chooser,
    ends: Collection[int],
    limit: int,
    kept: ActivationCache | None,
) -> list[list[int]]:
    rows_of: dict[tuple[int, ...], list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows_of.setdefault(tuple(prompt), []).append(row)
    branches = [_Branch(at, rows, at) for at, rows in enumerate(rows_of.values())]
    tree = PrefixTree.of([list(prompt) for prompt in rows_of])
    decoder, cache = Decoder(model, kept), _Cache(tree, model.device)
    inputs = [tree.tokens, tree.depths]
    last = [path[-1] for path in tree.paths]
    read: Tensor | None = torch.tensor(last, device=model.device)
    if kept:
        kept.clear()
        kept.begin_pass(tree.parents(), tree.tokens)

    completions: list[list[int]] = [[] for _ in prompts]
    for step in range(limit):
        tokens, positions = torch.tensor(inputs, device=model.device)
        logits = decoder.logits(tokens, positions, cache, read)
        drawn = choose(logits, max(len(branch.rows) for branch in branches)).tolist()
        branches = _fork(branches, drawn, completions, ends)
        if not branches or step + 1 == limit:
            break
        cache.advance(branches)
        firsts = [branch.rows[0] for branch in branches]
        inputs = [
            [completions[row][-1] for row in firsts],
            [len(prompts[r]) + step for r in firsts],
        ]
        read = None
        if kept:
            last = list(kept.begin_pass([last[one.parent] for one in branches], inputs[0]))
    return completions


def _fork(
    parents: list[_Branch],
    drawn: list[list[int]],
    completions: list[list[int]],
    ends: Collection[int],
) -> list[_Branch]:
    """Gives each row its token. The branches that go on stay in the order of their prompts."""
    branches: list[_Branch] = []
    for at, (parent, tokens) in enumerate(zip(parents, drawn, strict=True)):
        forks: dict[int, list[int]] = {}
        for row, token in zip(parent.rows, tokens, strict=False):
            completions[row].append(token)
            if token not in ends:
                forks.setdefault(token, []).append(row)
        branches += (_Branch(parent.prompt, rows, at) for rows in forks.values())
    return branches
