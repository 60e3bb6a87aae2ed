"""Token sequences merged wherever they start alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch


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
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            # In sorted order, the previous sequence is never longer than one that it begins.
            shared = next(
                (depth for depth, node in enumerate(path) if tokens[node] != sequence[depth]),
                len(path),
            )
            ends.update(dict.fromkeys(path[shared:], len(tokens)))
            first = len(tokens)
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            paths[index] = path = [*path[:shared], *range(first, len(tokens))]
        return cls(tokens, depths, [ends.get(n, len(tokens)) for n in range(len(tokens))], paths)

    def blocks(self, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """For each run of `size` nodes: the nodes that any of them sees, and which sees which.

        One mask over the whole tree would cost the square of its size. A block needs only itself
        and the ancestors of its first node.
        """
        ends = torch.tensor(self.ends)
        for start in range(0, len(ends), size):
            stop = min(start + size, len(ends))
            seen = (ends[:stop] > start).nonzero()[:, 0]
            nodes = torch.arange(start, stop)[:, None]
            yield seen, (seen <= nodes) & (nodes < ends[seen])
