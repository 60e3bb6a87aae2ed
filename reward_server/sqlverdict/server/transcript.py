"""Cuts a model's reply out of the decoded tokens that OpenRLHF and slime send, in linear time."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable
from typing import AnyStr

# Not <think> or <answer>, which are the model's own words, nor any other mark round its thinking.
_SPECIAL = (
    r"<(?![^<>\n]{0,40}(?i:think|thought|channel))(?=[^<>\n]{0,40}[|｜_:])[\w|｜:▁/-]{1,40}+>"
    r"|<(?:/?s|bos|eos|eod|eot|pad|unk|sep|image)>"
    r"|\[(?:PAD|CLS|SEP|UNK|BOS|EOS|/?INST|\|\w{1,40}+\|)\]|\[e~\["
)
_SPECIAL_TOKEN = re.compile(_SPECIAL)
_SPECIAL_RUN = re.compile(rf"(?>(?:{_SPECIAL})\s*+)++")
# Tokenisers may change white space and all that is not ASCII. The rest is a text's skeleton.
_SOFT = r"[^!-~]"
_SOFT_BYTES = bytes([*range(ord("!")), 127])
_ANCHOR = 48
_SHORTEST_SKELETON = 16
_MOST_TRIES = 64


def without_end_marks(reply: str, answer_in: str | None = None) -> str:
    """Drops the end-of-turn marker and the padding."""
    last = deque(_SPECIAL_RUN.finditer(_disguised(reply, answer_in)), maxlen=1)
    return reply[: last[0].start()] if last and last[0].end() == len(reply) else reply


def after_prompt(transcript: str, prompt: str, answer_in: str | None = None) -> str | None:
    """What follows the prompt, or None if it cannot be told where the prompt ends."""
    if transcript.startswith(prompt):
        return transcript[len(prompt) :]
    blanked = _blanked(transcript, answer_in)
    normal = (unicodedata.normalize(form, prompt) for form in ("NFC", "NFKC", "NFKD"))
    forms = [_blanked(form, answer_in) for form in dict.fromkeys([prompt, *normal])]
    # Letter for letter first: in another script, an example may have the prompt's skeleton.
    letters = "".join(blanked.split())
    if ends := _ends(_end_of_whole, letters, ["".join(form.split()) for form in forms]):
        return transcript[_place_after(max(ends), r"\s", blanked) :]
    skeleton = _skeleton(blanked)
    # A short skeleton, such as a lone question mark, could be met anywhere.
    wanted = [
        one
        for one in map(_skeleton, forms)
        if len(one) >= _SHORTEST_SKELETON or (one and skeleton.startswith(one))
    ]
    for find_end in (_end_of_whole, _end_by_last_words, _end_of_remainder):
        if ends := _ends(find_end, skeleton, wanted):
            return transcript[_place_after(max(ends), _SOFT, blanked) :]
    return None


def _ends(
    find_end: Callable[[AnyStr, AnyStr], int | None], transcript: AnyStr, forms: list[AnyStr]
) -> list[int]:
    return [end for form in forms if (end := find_end(transcript, form)) is not None]


def _place_after(count: int, skipped: str, blanked: str) -> int:
    """Past so many characters that are not `skipped`, and the skipped ones that follow."""
    found = re.match(rf"(?:{skipped}*+.){{{count}}}+{skipped}*+", blanked)
    return found.end() if found else len(blanked)


def _blanked(text: str, answer_in: str | None) -> str:
    return _SPECIAL_TOKEN.sub(lambda token: " " * len(token[0]), _disguised(text, answer_in))


def _disguised(text: str, answer_in: str | None) -> str:
    """A tag such as <final_answer> looks like a special token. Every character keeps its place."""
    if not answer_in or not answer_in.startswith("<"):
        return text
    return re.sub(f"<(?=/?{re.escape(answer_in[1:])})", "(", text, flags=re.IGNORECASE)


def _skeleton(blanked: str) -> bytes:
    return blanked.encode("ascii", "ignore").translate(None, _SOFT_BYTES).lower()


def _end_of_whole(transcript: AnyStr, prompt: AnyStr) -> int | None:
    start = transcript.find(prompt)
    return None if start < 0 else start + len(prompt)


def _end_by_last_words(transcript: bytes, prompt: bytes) -> int | None:
    """For a prompt that changed further up. Its last words may also end each of its examples."""
    words = prompt[-_ANCHOR:]
    count = prompt.count(words)
    parts = transcript.split(words, count)
    return len(transcript) - len(parts[-1]) if len(parts) > count else None


def _end_of_remainder(transcript: bytes, prompt: bytes) -> int | None:
    """For a prompt that was too long: OpenRLHF drops its start."""
    opening, start = transcript[:_SHORTEST_SKELETON], -1
    for _ in range(_MOST_TRIES):
        start = prompt.find(opening, start + 1)
        if start < 0 or len(opening) < _SHORTEST_SKELETON:
            break
        if transcript.startswith(prompt[start:]):
            # Were the prompt's start here and changed, this would be only an echo of its end.
            return None if prompt.startswith(prompt[start:]) else len(prompt) - start
    return None
