import json

import pytest


@pytest.mark.slow
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_nulls_and_shares_hold_across_two_processes(tiny, sample_server, run_module, tmp_path):
    run_module("tests.trainer.mixed_process", tiny / "model", sample_server, tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())

    *nulls, wrong, right = result["advantages"][0][4:8]
    assert nulls == [0, 0]
    assert wrong < -0.5 < 0.5 < right
    # Two SQL rows in one process and six in the other; then none and four.
    shares = [(step["sql/gold_error"], step["sql/match"]) for step in result["steps"]]
    assert shares == [(2 / 8, 3 / 8), (0, 2 / 4)]
