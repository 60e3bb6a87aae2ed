"""The `[launch]` and `[retry]` tables."""

from sqlverdict_train.config.section import Section


class LaunchSettings(Section):
    pass


class RetrySettings(Section):
    pass
