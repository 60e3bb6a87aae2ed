"""The `[hooks]` tables."""

from sqlverdict_train.config.section import Section


class HookSettings(Section):
    pass
