import pytest


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    """The folder of the indexes, so that no test meets another run's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "sqlverdict" / "values"
