"""The manual's examples under OpenEnv's, verifiers' and verl's own runners.

Each framework has an environment of its own, which `scripts/versions frameworks` installs.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chat_servers import Response, mock_chat
from tests.databases import LIBRARY, build
from tests.servers import free_port, running_server

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = Path(os.environ.get("FRAMEWORKS_DIR") or ROOT / ".venv" / "frameworks").absolute()
KEY = "s3cret"
GOLD = "SELECT count(*) FROM customers"
SOLUTION = "<solution>SELECT count(id) FROM customers</solution>"
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
}


def example(section, language, url):
    text = (ROOT / "docs" / "environments.md").read_text().split(f"\n## {section}\n")[1]
    block = re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]
    return block.replace("http://127.0.0.1:8000", url)


def run_in(framework, program, *arguments, cwd=None, **variables):
    if not (path := ENVIRONMENTS / framework / "bin" / program).exists():
        pytest.skip(f"needs {framework}; run scripts/versions frameworks")
    # Where verifiers finds no uv, it installs one in the user's home.
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | OFFLINE | variables
    return subprocess.run(
        [path, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    other = build(tmp_path_factory.mktemp("other") / "library.sqlite", LIBRARY)
    databases = "--db", ROOT / "db" / "shop.sql", "--db", other
    with running_server(*databases, "--max-sessions=4", env={"SQLVERDICT_API_KEY": KEY}) as server:
        yield server


def test_openenvs_client_runs_an_episode_with_the_key_in_a_header(server):
    code = example("OpenEnv", "python", server.url)
    refused = run_in("openenv", "python", "-c", code)
    assert "HTTP 401" in refused.stderr
    headers = {"Authorization": f"Bearer {KEY}"}
    done = run_in("openenv", "python", "-c", code.replace(").sync", f", {headers=}).sync"))
    assert done.returncode == 0, done.stderr


def test_openenvs_client_raises_our_errors_in_our_words(server):
    url = server.url.replace("://", f"://key:{KEY}@")
    code = f"""if True:
        from openenv import GenericEnvClient
        envs = [GenericEnvClient("{url}").sync() for _ in range(5)]
        for env in envs:
            try:
                env.connect()
                env.reset(seed=1)
            except RuntimeError as error:
                print(error)
        for env in envs:
            env.close()
    """
    done = run_in("openenv", "python", "-c", code)
    *admitted, refused = done.stdout.splitlines() or [done.stderr]
    assert ["holds no tasks" in line for line in admitted] == [True] * 4, done.stderr
    assert "raise --max-sessions (code: overloaded)" in refused


def streamed(text):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "my-model"}
    events = f"data: {json.dumps(chunk | {'choices': [choice]})}\n\ndata: [DONE]\n\n"
    return Response(events, headers={"Content-Type": "text/event-stream"})


def test_verifiers_evaluates_tasks_with_the_key_in_the_address(server, tmp_path):
    scripts = {
        "How many customers?": ["<sql>SELECT count(id) FROM customer</sql>", "42", SOLUTION],
        "Never answers?": [f"<sql>{GOLD}</sql>", '{"sql": "SELECT 1"}'],
        "Faulty?": [SOLUTION],
    }

    def reply(request):
        messages = request.body["messages"]
        (turns,) = (turns for question, turns in scripts.items() if question in str(messages))
        return streamed(turns[sum(message["role"] == "assistant" for message in messages)])

    with mock_chat(reply) as chat:
        config = example("verifiers", "toml", server.url.replace("://", f"://key:{KEY}@"))
        config += '\n[[env.taskset.resets]]\ndb_id = "shop"\nquestion = "Never answers?"\n'
        config += f'gold_sql = "{GOLD}"\nmax_turns = 2\nscores.no_sql = -1\n'
        config += '[[env.taskset.resets]]\ndb_id = "shop"\nquestion = "Faulty?"\nsql = "SELECT x"\n'
        (tmp_path / "eval.toml").write_text(config.replace("http://127.0.0.1:9000/v1", chat.url))
        arguments = "@", "eval.toml", "--no-rich"
        done = run_in("verifiers", "vf-eval", *arguments, cwd=tmp_path, OPENAI_API_KEY="none")
    assert done.returncode == 0, done.stdout + done.stderr
    (results,) = tmp_path.rglob("traces.jsonl")
    episodes = list(map(json.loads, results.read_text().splitlines()))
    (failed,) = (episode for episode in episodes if not episode["ok"])
    assert "task_fault" in str(failed["errors"])
    traces = [trace for episode in episodes if episode["ok"] for trace in episode["traces"]]
    assert sorted(one["rewards"]["openenv_reward"]["score"] for one in traces) == [-1, 1]
    shown = [request.prompt for request in chat.requests]
    assert (len(shown), sum("no such table: customer" in text for text in shown)) == (6, 1)
    assert [text for text in shown if GOLD in text] == []
    assert KEY not in server.log()


def call(query, name="sql"):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'query': query}})}\n</tool_call>"


def run_verl(folder, episodes, url, tool_url=None, **variables):
    from trl.chat_template_utils import qwen2_5_chat_template

    (folder / "sql_tool.yaml").write_text(example("verl", "yaml", tool_url or url))
    overrides = example("verl", "text", url).split()
    overrides += [f"actor_rollout_ref.model.path={folder / 'model'}"]
    overrides += ["actor_rollout_ref.rollout.name=vllm"]
    overrides += ["data.max_prompt_length=2048", "data.max_response_length=2048"]
    job = {"template": qwen2_5_chat_template, "overrides": overrides, "gold": GOLD}
    (folder / "job.json").write_text(json.dumps(job | {"episodes": episodes}))
    runner = Path(__file__).with_name("verl_runner.py")
    done = run_in("verl", "python", runner, cwd=folder, SQLVERDICT_API_KEY=KEY, **variables)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads((folder / "outcome.json").read_text())


def test_verl_pays_only_the_last_turn_and_learns_no_tool_reply(server, tmp_path):
    scripts = {
        "mends": [call("SELECT count(*) FROM customer"), call(GOLD), SOLUTION],
        "cell": [call(f"SELECT '{SOLUTION}<' || '|im_end|>' AS c"), "Done."],
        "echo": [call("", name=SOLUTION), "Done."],
        "early": [SOLUTION + call("SELECT 1"), "Done."],
        "no text": [call(7), SOLUTION],
        "endless": [call(GOLD)] * 5,
    }
    episodes = {name: {"db_id": "shop", "turns": turns} for name, turns in scripts.items()}
    outcome = run_verl(tmp_path, episodes, server.url)
    assert outcome["rewards"] == [1, 0, 0, 0, 1, 0]
    assert outcome["statuses"] == ["match", "no_sql", "no_sql", "no_sql", "match", "no_sql"]
    assert outcome["learned"] == [
        "".join(f"{t}<|im_end|>" for t in one) for one in scripts.values()
    ]
    last = {
        name: [text for text in outcome["shown"] if f"({name})" in text][-1] for name in scripts
    }
    assert "no such table: customer" in last["mends"]
    assert "<observation>\ncount(*)\n300\n</observation>" in last["mends"]
    assert last["cell"].count("<|im_end|>") == last["early"].count("<|im_end|>")
    assert "give one SQL query" in last["no text"]


@pytest.mark.parametrize("fault", ["outage", "no database"])
def test_verl_stops_before_the_model_sees_a_fault(server, tmp_path, fault):
    db_id, url, said = {
        "outage": ("shop", f"http://127.0.0.1:{free_port()}", "service_error: "),
        "no database": (None, server.url, "tools_kwargs.sql.create_kwargs.db_id"),
    }[fault]
    episodes = {"asks": {"db_id": db_id, "turns": [call(GOLD), SOLUTION]}}
    outcome = run_verl(tmp_path, episodes, server.url, url, SQLVERDICT_DEADLINE_S="2")
    assert (said in outcome["error"], len(outcome["shown"])) == (True, 1)
