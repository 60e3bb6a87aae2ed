"""Real DDP on the CPU: two processes of one node, then two nodes of one process, on loopback."""

import pytest

from sqlverdict_train.run_folder.checkpoints import last_checkpoint
from sqlverdict_train.run_folder.storage import read_json
from sqlverdict_train.supervisor.commands import free_port, stage_command
from sqlverdict_train.supervisor.processes import run_child
from tests.trainer.runs.running import all_gone, cut_back, history, kill, planted, weights

pytestmark = pytest.mark.slow

# Two steps make an epoch of SFT, and four one of GRPO, whose groups lie across the processes.
OPTIONS = [
    *("sft.max_steps=7", "sft.save_steps=5", "sft.per_device_train_batch_size=1"),
    *("sft.learning_rate=1e-4", "grpo.max_steps=8", "grpo.save_steps=1"),
    *("grpo.per_device_train_batch_size=4", "grpo.beta=0.1", "grpo.entropy_coef=0.01"),
    *("retry.wait_s=0", "launch.env={OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME='lo'}"),
]


@pytest.mark.timeout(1200)
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes_train_and_two_nodes_resume_to_the_same_weights(
    prepared, trained, client, start, gates, tmp_path, items_judged
):
    options = [*OPTIONS, f"model.name={trained[0].path}", planted(gates)]
    unbroken, before = prepared(*options, "launch.processes=2"), items_judged()
    for stage in ("sft", "grpo"):
        launch = unbroken.recipe.launch
        command = stage_command(launch, stage, unbroken.path, client.url, free_port())
        run_child(stage, command)
    assert items_judged() - before == 8 * 2 * 4  # Steps, processes, and rollouts of each.
    assert [row[1] for row in history(unbroken)] == [*range(1, 8), *range(1, 9)]

    folder = cut_back(unbroken, "sft", 5, tmp_path / "resumed")
    (gate := gates / "grpo-6-1").touch()
    nodes = [*options, "launch.nodes=2"]
    other = start(folder.path, [*nodes, "launch.node_rank=1"])  # With a server of its own.
    main = start(folder.path, nodes, "--server", client.url)
    stage = other.at(gate)
    reaper = main.child("sqlverdict_train.supervisor.reaper")
    first_try = [reaper, *reaper.children(recursive=True)]
    kill(stage)
    gate.unlink()
    all_gone(first_try)
    assert (main.wait(), other.wait()) == (0, 0), main.output() + other.output()

    assert "sft: resuming after step 5" in main.output()
    assert "grpo: resuming after step 5" in main.output()
    assert other.output().count("grpo: joining the main node") == 2
    assert "joining" not in folder.log.read_text()
    assert weights(folder.model) == weights(unbroken.model) != weights(trained[0].model)
    assert history(folder) == history(unbroken)
    assert list(read_json(folder.summary)["accuracy"]) == ["base", "sft", "grpo"]

    assert last_checkpoint(folder.stage("grpo")).step == 7
    (folder.stage("grpo") / "checkpoint-7" / "rng_state_1.pth").unlink()
    assert last_checkpoint(folder.stage("grpo")).step == 6
