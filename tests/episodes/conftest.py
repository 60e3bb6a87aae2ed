import pytest

from sqlverdict import Verifier
from tests.episodes.towns import build_towns


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    with Verifier(build_towns(tmp_path_factory.mktemp("towns")), workers=1) as verifier:
        yield verifier
