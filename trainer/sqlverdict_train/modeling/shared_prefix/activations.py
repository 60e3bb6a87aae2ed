"""What the layers gave during generation, kept for the training pass that follows.

Until the optimizer steps, that pass would multiply the same weights by the same inputs again.
Only a CPU does this: there the products are the cost, and on a GPU memory is the limit.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sqlverdict_train.modeling.shared_prefix.tree import PrefixTree

#: Tokens beyond this are computed again.
MOST_BYTES = 2**30

_ROOT, _UNKNOWN = -1, -2


def is_plain(module: nn.Module) -> bool:
    """Nobody has hooked or replaced what it computes."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def is_cpu_fp32(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def bytes_per_token(model: Any) -> int:
    return 4 * sum(_widths(model).values())


def _widths(model: Any) -> dict[nn.Module, int]:
    layers = model.get_decoder().layers
    linear = {one: one.out_features for one in layers.modules() if type(one) is nn.Linear}
    return {
        **linear,
        **dict.fromkeys([model.get_input_embeddings(), *layers], model.config.hidden_size),
    }


class ActivationCache:
    """A row for each token, in the order of generation's passes, and a tree to find them by."""

    def __init__(self, model: Any) -> None:
        self._capacity = MOST_BYTES // bytes_per_token(model)
        # Pages are taken only once written, and then serve every step.
        self._outputs = {
            module: torch.empty(self._capacity, width, dtype=torch.float32)
            for module, width in _widths(model).items()
        }
        self._layers = list(model.get_decoder().layers)
        self._embedding = model.get_input_embeddings()
        self._weights = list(model.parameters())
        self._sums: list[float] = []
        self._starts_alike = False
        self._children: dict[tuple[int, int], int] = {}
        self._pass = range(0)

    def clear(self) -> None:
        self._children, self._pass = {}, range(0)

    def begin_pass(self, parents: Sequence[int], tokens: Sequence[int]) -> range:
        """`parents` has the row of the token before each, or -1. Returns the rows of `tokens`."""
        if not self._pass:
            self._sums = self._weight_sums()
        self._pass = range(self._pass.stop, self._pass.stop + len(tokens))
        if self._pass.stop <= self._capacity:
            self._children.update(zip(zip(parents, tokens, strict=True), self._pass, strict=True))
        return self._pass

    def place_for(self, module: nn.Module) -> Tensor | None:
        """Where the current pass must write this module's output."""
        if module not in self._outputs or self._pass.stop > self._capacity:
            return None
        return self._outputs[module][self._pass.start : self._pass.stop]

    def reused_for(self, tree: PrefixTree) -> AbstractContextManager[None]:
        """Inside, a pass over `tree` multiplies only for the tokens that generation did not see."""
        if not self._children or not self._is_as_in_generation():
            return nullcontext()
        found: list[int] = []
        for parent, token in zip(tree.parents(), tree.tokens, strict=True):
            before = _ROOT if parent == _ROOT else found[parent]
            found.append(self._children.get((before, token), _UNKNOWN))
        rows = torch.tensor(found)
        return _replaced({one: partial(self._run_layer, one, rows) for one in self._layers})

    def _is_as_in_generation(self) -> bool:
        """A hook may since have written to the weights, or hooked a module or a gradient."""
        return (
            all(is_plain(module) for layer in self._layers for module in layer.modules())
            and not any(weights._backward_hooks for weights in self._weights)
            and self._sums == self._weight_sums()
        )

    def _run_layer(self, layer: nn.Module, rows: Tensor, states: Tensor, **rest: Any) -> Any:
        def run(states: Tensor) -> Any:
            with self._known_products(layer.modules(), rows):
                return type(layer).forward(layer, states, **rest)

        is_known = rows != _UNKNOWN
        if layer is self._layers[0]:  # Training may add noise to the embeddings.
            embedded = self._outputs[self._embedding][rows[is_known]]
            self._starts_alike = embedded.equal(states[0, is_known])
        if not self._starts_alike:
            return type(layer).forward(layer, states, **rest)
        if not is_known.all():
            return run(states)
        output = self._outputs[layer].index_select(0, rows)[None]
        apply: Any = _KnownLayer.apply
        return apply(run, [output], states, *layer.parameters())

    def _known_products(
        self, modules: Iterable[nn.Module], rows: Tensor
    ) -> AbstractContextManager[None]:
        unknown, known = (rows == _UNKNOWN).nonzero()[:, 0], rows.clamp(min=0)

        def multiply(linear: nn.Linear, x: Tensor) -> Any:
            with torch.no_grad():
                output = self._outputs[linear].index_select(0, known)
                if len(unknown):
                    output[unknown] = nn.Linear.forward(linear, x[0, unknown])
            apply: Any = _KnownProduct.apply
            return apply(x.squeeze(0), linear.weight, linear.bias, [output]).unsqueeze(0)

        return _replaced({one: partial(multiply, one) for one in modules if type(one) is nn.Linear})

    def _weight_sums(self) -> list[float]:
        """A tensor's version would miss a write through `.data`."""
        return [weights.detach().sum().item() for weights in self._weights]


@contextmanager
def _replaced(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in forwards:
            del module.forward


class _KnownLayer(torch.autograd.Function):
    """A decoder layer runs only when its gradients are wanted, so one layer's graph is held."""

    @staticmethod
    def forward(ctx: Any, run: Any, output: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.run, ctx.weights = run, inputs[1:]
        ctx.save_for_backward(inputs[0])
        return output[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [ctx.saved_tensors[0].detach().requires_grad_(), *ctx.weights]
        with torch.enable_grad():
            output = ctx.run(inputs[0])
        found = iter(torch.autograd.grad(output, [x for x in inputs if x.requires_grad], gradients))
        return None, None, *(next(found) if x.requires_grad else None for x in inputs)


class _KnownProduct(torch.autograd.Function):
    """A linear layer's gradients, for an output that is already there."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, output: list[Tensor]) -> Tensor:
        ctx.save_for_backward(x, weight)
        return output[0]  # In a list, or autograd would take it for an input.

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [gradient], (x, weight), needs = gradients, ctx.saved_tensors, ctx.needs_input_grad
        return (
            gradient @ weight if needs[0] else None,
            gradient.T @ x if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
            None,
        )
