"""`sqlverdict init`."""


def init() -> None:
    """Not built yet."""
