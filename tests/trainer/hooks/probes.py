"""Hooks as a user would write them."""

import torch

from sqlverdict_train.hooks import Hook


class Watch(Hook):
    """Keeps every batch, and the gradient of every step."""

    def __init__(self):
        self.rollouts, self.gradients = [], []

    def on_rollouts(self, rollouts):
        self.rollouts.append(rollouts)

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        parts = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        self.gradients.append(torch.cat(parts).clone())


class Drop(Hook):
    def __init__(self, groups, steps=None, process=None):
        self.groups, self.steps, self.process = groups, steps, process

    def on_rollouts(self, rollouts):
        here = self.process in (None, self.run.trainer.args.process_index)
        if here and (self.steps is None or rollouts.step in self.steps):
            for at in self.groups:
                rollouts.groups[at].drop()


class Decide(Hook):
    """Sets flags of the control object in one event of one step."""

    def __init__(self, step, flags, event="on_step_end", process=None):
        def decide(args, state, control, **kwargs):
            now = state.global_step + (event == "on_step_begin")
            if now == step and process in (None, args.process_index):
                vars(control).update(flags)

        setattr(self, event, decide)


class Count(Hook):
    remembered = ("count",)

    def __init__(self, name="count", by=1):
        self.name, self.by, self.count = name, by, 0

    def on_step_end(self, args, state, control, **kwargs):
        self.count += self.by
        self.run.record(self.name, self.count)


class Events(Hook):
    def __init__(self):
        self.seen = []
        for event in dir(Hook):
            if event.startswith("on_"):
                setattr(self, event, lambda *_, event=event, **__: self.seen.append(event))


class Unsavable(Hook):
    remembered = ("seen",)

    def __init__(self):
        self.seen = {1, 2}
