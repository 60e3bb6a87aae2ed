"""A generator to pass in where a test decides what the model says."""

from sqlverdict.evaluation.generator import Generator


class Scripted(Generator):
    """Replies with `reply(prompt)`, and keeps the prompts."""

    def __init__(self, reply):
        self.reply, self.prompts = reply, []

    def complete(self, prompts, n, temperature, label):
        self.prompts += prompts
        return [[self.reply(prompt)] * n for prompt in prompts]
