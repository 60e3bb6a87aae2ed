"""What is asked of a server, and how its replies are read."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

from sqlverdict import InputError
from sqlverdict.evaluation.generator import Reply
from sqlverdict.evaluation.hosted import HostedGenerator
from tests.chat_servers import ask, choice, error, hosted, mock_chat, prompts
from tests.servers import wait_for


def seeded(request):
    """As a server with a fixed seed of its own, which it gives to every choice."""
    return f"{request.prompt} {request.body.get('seed')}"


def test_a_greedy_request_holds_only_what_every_server_takes():
    with mock_chat() as server:
        assert ask(server, n=3, seed=1) == [Reply("SELECT 1")] * 3
    (request,) = server.requests
    expected = {"model": "m", "messages": prompts(1)[0], "temperature": 0, "max_tokens": 64}
    assert request.body == expected


def test_requests_run_side_by_side_up_to_the_limit():
    together = threading.Barrier(4, timeout=30)

    def reply(request):
        together.wait()
        return request.prompt

    with mock_chat(reply) as server:
        assert hosted(server, concurrency=4).answer(prompts(12)) == [f"q{at}" for at in range(12)]
    assert server.peak == 4


def test_a_prompt_does_not_wait_for_others_and_closing_ends_their_requests():
    with mock_chat(lambda request: "a" if request.prompt == "q1" else request.hang()) as server:
        stream = hosted(server, concurrency=3).stream(prompts(50))
        assert next(stream) == (1, [Reply("a")])
        wait_for(lambda: server.active == 3)
        stream.close()
        wait_for(lambda: server.active == 0)
    assert len(server.requests) == 4


def test_ctrl_c_hands_over_what_was_finished():
    with mock_chat(lambda request: "a" if request.number < 3 else request.hang()) as server:
        stream = hosted(server, concurrency=1).stream(prompts(9))
        next(stream)
        wait_for(lambda: len(server.requests) == 4)
        assert [stream.throw(KeyboardInterrupt)[0], next(stream)[0]] == [1, 2]
        with pytest.raises(KeyboardInterrupt):
            next(stream)
        wait_for(lambda: server.active == 0)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("list(stream)", -signal.SIGINT)])
def test_a_process_with_requests_in_flight_can_end_and_loads_no_torch(ending, status):
    script = f"""
import signal, sys
from sqlverdict.evaluation.hosted import HostedGenerator
signal.signal(signal.SIGINT, signal.default_int_handler)
stream = HostedGenerator("m", sys.argv[1], max_new_tokens=9).stream({prompts(3)})
print(next(stream)[0], "torch" in sys.modules, flush=True)
{ending}"""
    with mock_chat(lambda request: "a" if request.prompt == "q0" else request.hang()) as server:
        command = [sys.executable, "-c", script, server.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "0 False\n"
            if ending:
                process.send_signal(signal.SIGINT)
            assert process.wait() == status


def test_it_works_inside_a_running_event_loop_as_in_a_notebook():
    async def cell():
        return ask(server)

    with mock_chat() as server:
        assert asyncio.run(cell()) == [Reply("SELECT 1")]
        assert hosted(server).answer([]) == []


def test_a_server_that_takes_n_gets_one_request():
    with mock_chat(lambda request: list("abcdef")) as server:
        assert [reply.text for reply in ask(server, 4, 0.8)] == list("abcd")
    (request,) = server.requests
    assert (request.n, request.body["top_p"], "seed" in request.body) == (4, 1, False)


@pytest.mark.parametrize(
    "refusal",
    [
        None,
        error(400, "'n' : number must be at most 1"),
        error(400, "Multiple candidates is not enabled for this model"),
        error(422, "Input should be less than or equal to 1"),
        error(500, "Only one completion choice is allowed"),
    ],
)
def test_samples_are_topped_up_side_by_side_and_are_not_copies(refusal):
    together = threading.Barrier(6 if refusal else 5, timeout=30)

    def reply(request):
        if request.n == 1:
            together.wait()
        return refusal if refusal and request.n > 1 else [seeded(request)]

    with mock_chat(reply) as server:
        generator = hosted(server)
        for _ in range(2):
            assert len(set(generator.generate(prompts(1), 6, 1.0)[0])) == 6
    assert sum(request.n > 1 for request in server.requests) == (1 if refusal else 2)


@pytest.mark.parametrize("models", [["m"], error(503)])
def test_llama_cpp_is_never_sent_n(models):
    def reply(request):
        server.models = ["m"]
        return seeded(request)

    with mock_chat(reply, models=models, owned_by="llamacpp") as server:
        assert len(set(ask(server, 3, 1.0))) == 3
    assert {request.n for request in server.requests} == {1}


def test_a_cap_on_n_is_topped_up():
    with mock_chat(lambda r: [f"{seeded(r)} {at}" for at in range(min(r.n, 2))]) as server:
        found = hosted(server).generate(prompts(4), 5, 1.0)
    for at, texts in enumerate(found):
        assert [text.split()[0] for text in set(texts)] == [f"q{at}"] * 5


def test_a_seed_repeats_distinct_samples_wherever_the_prompt_stands():
    first, second = prompts(2)
    with mock_chat(seeded) as server:
        whole = hosted(server, seed=7).generate([first, second, second], 4, 1.0)
        assert len({text for texts in whole for text in texts}) == 12
        assert hosted(server, seed=7).generate([second], 4, 1.0) == [whole[1]]
        assert hosted(server, seed=-8).generate([second], 4, 1.0) != [whole[1]]
    assert all(0 <= request.body["seed"] < 2**31 for request in server.requests)


def reasoning_model(request):
    body = request.body
    if "max_tokens" in body:
        message = (
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
        return error(400, message, param="max_tokens", code="unsupported_parameter")
    if body.get("temperature", 1) != 1:
        message = "Unsupported value: 'temperature' does not support 0 with this model."
        return error(400, message, param="temperature", code="unsupported_value")
    for name in {"seed", "chat_template_kwargs"} & body.keys():
        return error(400, f'Invalid JSON payload received. Unknown name "{name}"')
    return [f"{request.number} {at}" for at in range(request.n)]


def test_refused_fields_are_adapted_once_and_said_once(caplog):
    with mock_chat(reasoning_model) as server:
        generator = hosted(server, seed=1, chat_template_kwargs={"enable_thinking": False})
        found = generator.generate(prompts(8), 3)
        assert [len(set(texts)) for texts in found] == [3] * 8  # No longer greedy, so no copies.
        server.requests.clear()
        generator.answer(prompts(1))
    (request,) = server.requests
    assert request.body == {"model": "m", "messages": prompts(1)[0], "max_completion_tokens": 64}
    refused = sorted(message.split()[2].rstrip(",") for message in caplog.messages)
    assert refused == ["chat_template_kwargs", "max_tokens", "seed", "temperature"]


def test_temperature_is_kept_where_top_p_cannot_go_with_it():
    refusal = error(400, "`temperature` and `top_p` cannot both be specified; it is not supported")
    with mock_chat(
        lambda r: refusal if "top_p" in r.body else str(r.body["temperature"])
    ) as server:
        assert ask(server, 1, 0.7) == [Reply("0.7")]


def test_a_models_name_is_not_taken_for_a_field():
    refusal = error(400, "Seed-Coder does not support temperature")
    with mock_chat(lambda request: refusal if "temperature" in request.body else "a") as server:
        ask(server, 1, 0.7, seed=1)
    assert "seed" in server.requests[-1].body


@pytest.mark.parametrize(
    ("owner", "fields"),
    [
        ("llamacpp", {"top_k": 0, "min_p": 0, "repeat_penalty": 1}),
        ("vllm", {"top_k": -1, "min_p": 0, "repetition_penalty": 1}),
        ("openai", {}),
    ],
)
@pytest.mark.parametrize("loading", [False, True])
def test_a_known_server_samples_from_the_whole_vocabulary(owner, fields, loading):
    def reply(request):
        server.models = ["m"]
        return str(request.number)

    with mock_chat(reply, owned_by=owner, models=error(503) if loading else ["m"]) as server:
        body = server.requests[int(ask(server, 1, 1.0)[0].text)].body
    usual = {"model", "messages", "temperature", "max_tokens", "top_p", "seed"}
    assert {name: body[name] for name in body.keys() - usual} == fields


def test_extra_body_adds_replaces_and_removes():
    extra = {
        "top_k": 20,
        "top_p": None,
        "max_completion_tokens": 5,
        "chat_template_kwargs": {"b": 2},
    }
    with mock_chat(owned_by="vllm") as server:
        ask(server, 1, 1.0, extra_body=extra, chat_template_kwargs={"a": 1})
    body = server.requests[0].body
    assert (body["top_k"], body["chat_template_kwargs"]) == (20, {"a": 1, "b": 2})
    assert body.keys() & {"top_p", "max_tokens", "max_completion_tokens"} == {
        "max_completion_tokens"
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (choice("a", reasoning_content="b"), Reply("a", reasoning="b")),
        (choice("a", reasoning="b", reasoning_content=None), Reply("a", reasoning="b")),
        (choice(None, "length", reasoning="SELECT 1"), Reply("", True, "SELECT 1")),
        (choice("SEL", "length"), Reply("SEL", cut_off=True)),
        (choice(None), Reply("")),
        (choice("a", None), Reply("a")),
        (choice(None, "tool_calls", tool_calls=[{}]), Reply("")),
        (choice(None, refusal="I cannot help."), Reply("")),
        (choice("SELECT 1", "content_filter"), Reply("")),
        (choice([{"type": "refusal", "refusal": "No."}]), Reply("")),
        (error(500, "Failed to parse input at pos 0: SELECT '\ufffd'"), Reply("")),
        (error(400, "The prompt was filtered", code="content_filter"), Reply("")),
        (
            choice(
                [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "b"}]},
                    {"type": "text", "text": "SELECT"},
                    {"type": "text", "text": " '订单'"},
                ]
            ),
            Reply("SELECT '订单'", reasoning="b"),
        ),
    ],
)
def test_how_a_reply_is_read(given, expected):
    with mock_chat(lambda request: given) as server:
        assert ask(server) == [expected]


@pytest.mark.parametrize(
    ("status", "message", "fields"),
    [
        (400, "Please reduce the length.", {"code": "context_length_exceeded"}),
        (400, "request (9 tokens) exceeds the available context size (8 tokens)", {}),
        (500, "input (9 tokens) is larger than the max context size (8 tokens). skipping", {}),
        (400, "The decoder prompt (length 9) is longer than the maximum model length of 8.", {}),
        (400, "This model's maximum context length is 8 tokens, even without output tokens", {}),
        (400, "the prompt is longer than the context length currently available to the model", {}),
        (400, "prompt is too long: 9 tokens > 8 maximum", {}),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", {}),
    ],
)
def test_a_prompt_over_the_context_fails_alone(status, message, fields):
    refusal = error(status, message, **fields)
    with mock_chat(lambda request: refusal if request.prompt == "q0" else "a") as server:
        found = hosted(server).replies(prompts(2), 3, 1.0)
    assert found == [[Reply("", too_long=message)] * 3, [Reply("a")] * 3]


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 80 tokens. However, you requested 94 tokens "
        "(30 in the messages, 64 in the completion).",
        "'max_tokens' or 'max_completion_tokens' is too large: 64. This model's maximum context "
        "length is 80 tokens and your request has 30 input tokens (64 > 80 - 30).",
    ],
)
def test_a_prompt_that_fits_gets_the_room_that_is_left(message, caplog):
    with mock_chat(lambda r: error(400, message) if "max_tokens" in r.body else "a") as server:
        assert ask(server) == [Reply("a")]
    assert "no room for --max-new-tokens" in caplog.text


@pytest.mark.parametrize(
    ("message", "options", "cure"),
    [
        ("max_tokens is too large: 64. This model supports at most 8", {}, "--max-new-tokens"),
        ("'max_tokens' is too large. The maximum context length is 8", {}, "--max-new-tokens"),
        ("temperature must be in [0, 2], got 3.0.", {}, "--temperature"),
        ("Unknown parameter: 'top_p'.", {"extra_body": {"top_p": 0.5}}, "--extra-body"),
        ("System role not supported", {}, "prompt settings"),
    ],
)
def test_any_other_refusal_is_the_users_to_mend(message, options, cure):
    with mock_chat(lambda _: error(400, message)) as server, pytest.raises(InputError) as raised:
        ask(server, 2, 3.0, **options)
    assert message in str(raised.value)
    assert cure in str(raised.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"concurrency": 0}, "--concurrency"),
        ({"deadline_s": float("nan")}, "--deadline-s"),
        ({"max_new_tokens": -1}, "--max-new-tokens"),
        ({"extra_body": [1]}, "JSON object"),
        ({"extra_body": {"n": 2}}, "--samples"),
        ({"extra_body": {"stream": True}}, "stream"),
        ({"extra_body": {"top_p": float("nan")}}, "JSON values"),
    ],
)
def test_bad_settings_are_refused_before_any_request(options, words):
    with pytest.raises(InputError, match=words):
        HostedGenerator("m", "http://127.0.0.1:1", **{"max_new_tokens": None} | options)
