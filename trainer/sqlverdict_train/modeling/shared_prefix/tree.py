"""Token sequences merged wherever they start alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, pairwise
from operator import ne
from typing import NamedTuple


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens the two start with alike."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


class Block(NamedTuple):
    """Consecutive nodes, whose attention takes one call."""

    #: Of the first node, from the root down. No node of the block sees any other earlier node.
    ancestors: list[int]
    nodes: range
    #: The nodes form one line, so causal attention serves and no mask is needed.
    causal: bool


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered depth first, so each one's descendants directly follow it."""

    tokens: list[int]
    depths: list[int]
    #: For each node, one past its last descendant.
    ends: list[int]
    #: For each sequence, the node of each of its tokens.
    paths: list[list[int]]

    @classmethod
    def of(cls, sequences: Sequence[list[int]]) -> "PrefixTree":
        tokens: list[int] = []
        depths: list[int] = []
        ends: dict[int, int] = {}
        paths: list[list[int]] = [[] for _ in sequences]
        path: list[int] = []
        previous: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            ends.update(dict.fromkeys(path[shared:], len(tokens)))
            first = len(tokens)
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            paths[index] = path = [*path[:shared], *range(first, len(tokens))]
            previous = sequence
        return cls(tokens, depths, [ends.get(n, len(tokens)) for n in range(len(tokens))], paths)

    def parents(self) -> list[int]:
        """For each node, the one before it, or -1."""
        latest, parents = {-1: -1}, []
        for node, depth in enumerate(self.depths):
            parents.append(latest[depth - 1])
            latest[depth] = node
        return parents

    def blocks(self, size: int) -> Iterator[Block]:
        """Every node, in order: each long line whole, and the rest in runs of `size` at most.

        One mask over the whole tree would cost the square of its size, and masks over a prompt
        the square of its length.
        """
        path: list[int] = []
        for nodes, causal in self._runs(size):
            yield Block(path[: self.depths[nodes.start]], nodes, causal)
            for node in nodes:
                path[self.depths[node] :] = [node]

    def _runs(self, size: int) -> Iterator[tuple[range, bool]]:
        total, done = len(self.tokens), 0
        forks = [node for node in range(total) if not node or self.ends[node - 1] == node]
        for start, stop in pairwise([*forks, total]):
            # Causal attention also computes the ancestors' rows, which a short line cannot repay.
            if stop - start >= max(size // 2, self.depths[start] // 3, 1):
                yield from _masked(done, start, size)
                yield range(start, stop), True
                done = stop
        yield from _masked(done, total, size)


def _masked(start: int, stop: int, size: int) -> Iterator[tuple[range, bool]]:
    return ((range(at, min(at + size, stop)), False) for at in range(start, stop, size))
