from sqlverdict import Verifier
from sqlverdict.tasks.starters import starter_tasks


def test_a_value_that_is_asked_about_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = tmp_path / "post.sql"
    script.write_text("CREATE TABLE t(place); INSERT INTO t VALUES ('a\nb'), ('c''d');")
    with Verifier(script, workers=1) as verifier:
        (sql,) = [t.golds[0] for t in starter_tasks(verifier.schema("post")) if "=" in t.golds[0]]
        assert verifier.execute("post", sql).rows == [[1]]
