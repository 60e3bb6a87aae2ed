"""A model on an OpenAI-compatible server: vLLM, llama.cpp, Ollama or a hosted API."""

import asyncio
import hashlib
import json
import logging
import math
import queue
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import MappingProxyType
from typing import Any

from sqlverdict.client.chat import ChatConnection, ChatServer
from sqlverdict.client.chat_replies import RefusedError
from sqlverdict.episodes import EpisodeSettings
from sqlverdict.errors import InputError
from sqlverdict.evaluation.generator import (
    Answered,
    ChatConversations,
    Conversations,
    Reply,
    StreamingGenerator,
    check_sampling,
)
from sqlverdict.tasks.prompts import Messages

log = logging.getLogger(__name__)

Deliver = Callable[[Answered], None]

# These servers narrow sampling by default, or as the model's files say, where local `eval` uses
# the whole vocabulary. Other APIs refuse the fields, so they go by the model's `owned_by`.
_WHOLE_VOCABULARY: dict[str, dict[str, float]] = {
    "llamacpp": {"top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0},
    "vllm": {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
}
# Fields that a request can do without, and what is lost. top_p comes before temperature, as
# some APIs take either but not both.
_OPTIONAL = {
    "top_p": "its own default applies",
    "seed": "samples cannot be repeated",
    "chat_template_kwargs": "its chat template runs with its own defaults",
    "temperature": "answers are sampled at its own default, and are not greedy",
}
_NOT_EXTRA = {
    "model": "name the model as the first argument",
    "messages": "they come from the tasks and the prompt settings",
    "n": "use --samples",
    "seed": "use --seed",
    "temperature": "use --temperature",
    "stream": "replies are read whole",
}
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_NOTHING: Mapping[str, Any] = MappingProxyType({})
_STOP_WAIT_S = 2.0
#: Enough that a round seldom waits on its last request, and few to pay for again after Ctrl-C.
_EPISODES_A_REQUEST = 8
_DECLINED = "refused or filtered some answers, and each counts as empty"


class HostedGenerator(StreamingGenerator):
    """Asks `model` at `base_url`, `concurrency` requests at a time. The key is OPENAI_API_KEY.

    An outage is retried for `deadline_s` and then raised; it is never a reply. `extra_body` is
    added to each request, and a None in it takes a field out. With `max_new_tokens` None, the
    server's own limit applies.
    """

    def __init__(
        self,
        model: str,
        base_url: str,
        *,
        max_new_tokens: int | None,
        concurrency: int = 8,
        deadline_s: float = 600,
        seed: int | None = None,
        chat_template_kwargs: Mapping[str, Any] = _NOTHING,
        extra_body: Mapping[str, Any] = _NOTHING,
    ) -> None:
        sizes = {"max-new-tokens": max_new_tokens, "concurrency": concurrency}
        for name, value in (sizes | {"deadline-s": deadline_s}).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be a number above 0, not {value!r}")
        _check_extra(extra_body)
        self.model, self.max_new_tokens = model, max_new_tokens
        self.concurrency, self.seed = concurrency, seed
        self._server = ChatServer(base_url, deadline_s)
        self._template_kwargs, self._extra = dict(chat_template_kwargs), dict(extra_body)
        # What is learnt of the server holds for later calls too.
        self._token_limit = _TOKEN_LIMITS[0]
        self._refused: set[str] = set()
        self._owner: str | None = None
        self._said: set[str] = set()

    @property
    def url(self) -> str:
        """The server's address, fit to be shown or saved."""
        return self._server.url

    def stream(
        self, prompts: Sequence[Messages], n: int = 1, temperature: float = 0.0, label: str = ""
    ) -> Generator[Answered, None, None]:
        """Closing the iterator ends its requests. Finished prompts come before any error."""
        check_sampling(n, temperature)
        return _in_background(lambda deliver: self._ask_all(prompts, n, temperature, deliver))

    @contextmanager
    def conversations(
        self,
        prompts: Sequence[Messages],
        settings: EpisodeSettings,
        temperature: float = 0.0,
        label: str = "",
    ) -> Iterator[Conversations]:
        chats = ChatConversations(self, prompts, temperature)
        chats.at_once = _EPISODES_A_REQUEST * self.concurrency
        yield chats

    async def _ask_all(
        self, prompts: Sequence[Messages], n: int, temperature: float, deliver: Deliver
    ) -> None:
        if not prompts:
            return
        seeds = self._seeds(prompts)
        found: list[dict[int, Reply]] = [{} for _ in prompts]
        # A prompt's position, and the numbers of the samples to ask for. The lowest goes first,
        # so that an interruption finds few prompts half done.
        waiting: asyncio.PriorityQueue[tuple[int, list[int]]] = asyncio.PriorityQueue()
        for at in range(len(prompts)):
            waiting.put_nowait((at, list(range(n))))

        async def ask(chat: ChatConnection, at: int, numbers: list[int]) -> None:
            replies: list[Reply] = []
            if len(numbers) == 1 or self._is_greedy(temperature):
                seed = (seeds[at] + numbers[0]) % 2**31
                replies = await self._request(chat, prompts[at], temperature, 1, seed)
            elif self._takes_n():
                replies = await self._request(chat, prompts[at], temperature, len(numbers), None)
            if replies and (replies[0].too_long or self._is_greedy(temperature)):
                replies = replies[:1] * len(numbers)
            found[at].update(zip(numbers, replies, strict=False))
            for number in numbers[len(replies) :]:
                waiting.put_nowait((at, [number]))
            if len(found[at]) == n:
                deliver((at, [found[at].pop(number) for number in range(n)]))

        async def work(chat: ChatConnection) -> None:
            while True:
                await ask(chat, *await waiting.get())
                waiting.task_done()

        async with self._server.connect() as chat:
            await self._identify(chat)
            try:
                async with asyncio.TaskGroup() as group:
                    count = min(self.concurrency, len(prompts) * n)
                    workers = [group.create_task(work(chat)) for _ in range(count)]
                    await waiting.join()
                    for worker in workers:
                        worker.cancel()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    def _is_greedy(self, temperature: float) -> bool:
        return temperature == 0 and "temperature" not in self._refused

    def _takes_n(self) -> bool:
        # Some servers give a seed to every choice. llama-server can abort on `n` with a prompt
        # over its context, and a server that has not said what it is may be one.
        is_safe = self.seed is None and self._owner not in (None, "llamacpp")
        return is_safe and "n" not in self._refused

    @property
    def _sampling(self) -> dict[str, float]:
        return _WHOLE_VOCABULARY.get(self._owner or "", {})

    def _seeds(self, prompts: Sequence[Messages]) -> list[int]:
        """Each prompt's first seed. It follows the text, as positions change when a run resumes."""
        base = secrets.randbits(64) if self.seed is None else self.seed
        seen: Counter[str] = Counter()
        seeds = []
        for text in map(json.dumps, prompts):
            seen[text] += 1
            digest = hashlib.sha256(f"{base} {seen[text]} {text}".encode()).digest()
            seeds.append(int.from_bytes(digest[:4]))
        return seeds

    async def _identify(self, chat: ChatConnection) -> None:
        """Learn which server this is, if it is ready to say."""
        if self._owner is not None:
            return
        models = await chat.models()
        if models is None and not self._server.has_answered:
            return
        owners = list((models or {}).values())
        self._owner = self._owner or (owners[0] if owners else "")
        if models and owners == ["llamacpp"] and self.model not in models:
            served = self._server.quote(*models)
            self._say("model", f"answers with its one model, {served}, whatever name is given")

    async def _request(
        self, chat: ChatConnection, prompt: Messages, temperature: float, n: int, seed: int | None
    ) -> list[Reply]:
        """Up to `n` replies, and none if the server will not take `n`."""
        limited = True
        while True:
            body = self._body(prompt, temperature, n, seed, limited)
            sampling = self._sampling
            try:
                choices = await chat.complete(body)
            except RefusedError as refusal:
                if refusal.unparsed and n == 1:
                    # No outage: the same request would fail for ever, and stop every evaluation.
                    self._say("unparsed", "could not parse some answers, and each counts as empty")
                    return [Reply("")]
                has_limit = any(name in body for name in _TOKEN_LIMITS)
                if refusal.over_context and has_limit and refusal.counts_new_tokens:
                    limited = False  # The prompt alone may fit, with less room for the answer.
                elif refusal.over_context and not refusal.blames_token_limit:
                    return [Reply("", too_long=refusal.message)]
                elif refusal.filtered:
                    self._say("declined", _DECLINED)
                    return [Reply("")] * n
                elif not self._adapt(refusal, body):
                    if n == 1:
                        raise self._rejection(refusal) from None
                    # Every server words this its own way. Another cause will show again.
                    self._refused.add("n")
                    return []
                continue
            await self._identify(chat)
            if self._sampling == sampling:  # Or else it was still loading when first asked.
                break
        if not limited:
            self._say("room", "has no room for --max-new-tokens after some prompts: they get less")
        if any(choice.declined for choice in choices):
            self._say("declined", _DECLINED)
        return [Reply(choice.text, choice.cut_off, choice.reasoning) for choice in choices]

    def _body(
        self, prompt: Messages, temperature: float, n: int, seed: int | None, limited: bool
    ) -> dict[str, Any]:
        ours = {
            "model": self.model,
            "messages": prompt,
            "temperature": temperature,
            "n": n if n > 1 else None,
            "top_p": 1.0 if temperature else None,
            "seed": None if self._is_greedy(temperature) else seed,
            "chat_template_kwargs": self._template_kwargs or None,
            **self._sampling,
        }
        if self._extra.keys().isdisjoint(_TOKEN_LIMITS):
            ours[self._token_limit] = self.max_new_tokens
        body = {name: value for name, value in ours.items() if name not in self._refused}
        body |= self._extra
        if self._template_kwargs and isinstance(more := body.get("chat_template_kwargs"), Mapping):
            body["chat_template_kwargs"] = self._template_kwargs | dict(more)
        return {
            name: value
            for name, value in body.items()
            if value is not None and (limited or name not in _TOKEN_LIMITS)
        }

    def _adapt(self, refusal: RefusedError, body: Mapping[str, Any]) -> bool:
        """Whether later requests differ from `body` in what the server refused."""
        ours = body.keys() - self._extra.keys()
        old, new = _TOKEN_LIMITS
        if old in ours and refusal.names(old) and refusal.wants_other_token_limit:
            self._token_limit = new
            self._say(old, f"refuses {old}, so {new} is sent, which counts reasoning too")
            return True
        optional = dict.fromkeys(self._sampling, _OPTIONAL["top_p"]) | _OPTIONAL
        if not refusal.unsupported:
            del optional["temperature"]  # One that is out of range is the user's to mend.
        for name, loss in optional.items():
            if name in ours and refusal.names(name):
                self._refused.add(name)
                self._say(name, f"refuses {name}, so it is left out: {loss}")
                return True
        return False

    def _rejection(self, refusal: RefusedError) -> InputError:
        cure = "check the model's name and the prompt settings"
        if refusal.names_token_limit:
            cure = "lower --max-new-tokens"
        elif refusal.names("temperature"):
            cure = "change --temperature"
        elif self._extra:
            cure = "check --extra-body"
        return InputError(f"{self.url} refused the request ({refusal}); {cure}")

    def _say(self, topic: str, note: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s %s", self.url, note)


def only_model(base_url: str) -> str:
    """The name of a server's one model. One that cannot say gets a name that llama.cpp takes."""

    async def ask() -> dict[str, str] | None:
        async with server.connect() as chat:
            return await chat.models()

    server = ChatServer(base_url, deadline_s=math.inf)
    names = list(asyncio.run(ask()) or ["default"])
    if len(names) > 1:
        served = server.quote(", ".join(sorted(names)))
        raise InputError(f"{server.url} serves several models ({served}); name one with --model")
    return names[0]


def _check_extra(extra_body: Mapping[str, Any]) -> None:
    if not isinstance(extra_body, Mapping):
        raise InputError("--extra-body must be a JSON object, like '{\"top_k\": 20}'")
    for name, cure in _NOT_EXTRA.items():
        if name in extra_body:
            raise InputError(f"--extra-body cannot set {name}: {cure}")
    try:
        json.dumps(dict(extra_body), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"--extra-body must hold only JSON values: {error}") from None


def _in_background(
    work: Callable[[Deliver], Coroutine[Any, Any, None]],
) -> Generator[Answered, None, None]:
    """What `work` delivers from a thread, where requests go on while the caller judges.

    anyio's portal waits for its thread without limit, and so would hang a process that exits
    with this iterator open.
    """
    ready: queue.SimpleQueue[Answered | None] = queue.SimpleQueue()
    loop = asyncio.new_event_loop()
    task = loop.create_task(work(ready.put))

    def run() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        ready.put(None)

    def stop() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(task.cancel)
        thread.join(_STOP_WAIT_S)

    thread = threading.Thread(target=run, name="sqlverdict-chat", daemon=True)
    thread.start()
    try:
        yield from iter(ready.get, None)
        task.result()
    except KeyboardInterrupt:
        stop()
        ready.put(None)
        yield from iter(ready.get, None)
        raise
    finally:
        stop()
        if task.done() and not task.cancelled():
            task.exception()  # Or asyncio prints one that the caller did not stay for.
