"""The `[report]` table."""

from sqlverdict_train.config.section import Section


class ReportSettings(Section):
    pass
