"""Names as English words, and templates that say one thing in several ways."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from random import Random

#: Each call gives one of its phrasings.
Wording = Callable[[Random], str]

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")
_OPTIONS = re.compile(r"\[([^\[\]]*)\]")
_SLOT = re.compile(r"( ?)\{(\w+)\}")
_ABBREVIATIONS = {
    "acct": "account",
    "addr": "address",
    "amt": "amount",
    "avg": "average",
    "cnt": "count",
    "cust": "customer",
    "dept": "department",
    "desc": "description",
    "dob": "date of birth",
    "dt": "date",
    "emp": "employee",
    "firstname": "first name",
    "fname": "first name",
    "lastname": "last name",
    "lname": "last name",
    "mgr": "manager",
    "nbr": "number",
    "num": "number",
    "org": "organization",
    "pct": "percentage",
    "qty": "quantity",
    "txn": "transaction",
    "yr": "year",
}
_IRREGULAR = {
    "person": "people",
    "child": "children",
    "man": "men",
    "woman": "women",
    "analysis": "analyses",
    "movie": "movies",
    "quiz": "quizzes",
}
_SINGULARS = {many: one for one, many in _IRREGULAR.items()}
_UNCOUNTED = {"aircraft", "data", "equipment", "info", "media", "news", "series", "staff"}
# These end a name without being its noun.
_UNCOUNTED |= {"born", "made", "sold", "paid", "spent", "won", "lost", "built", "written", "old"}
_PREPOSITION = re.compile(r" (?:of|in|on|at|by|to|from|per|for|with)\b| \w{3,}ed$")


def words_of(name: str) -> list[str]:
    """`UnitPrice`, `unit_price` and `UNIT PRICE` are the same two words."""
    words = [word.lower() for word in _WORD.findall(name)]
    return " ".join(_ABBREVIATIONS.get(word, word) for word in words).split() or [name]


def singular(phrase: str) -> str:
    return _inflect(phrase, _singular)


def plural(phrase: str) -> str:
    return _inflect(phrase, _plural)


def _inflect(phrase: str, change: Callable[[str], str]) -> str:
    """The head noun is the last word before any preposition, as in "dates of birth"."""
    end = found.start() if (found := _PREPOSITION.search(phrase)) else len(phrase)
    before, space, head = phrase[:end].rpartition(" ")
    if not (head.isascii() and head.isalpha()) or head in _UNCOUNTED:
        return phrase
    return f"{before}{space}{change(head)}{phrase[end:]}"


def _singular(word: str) -> str:
    if word in _SINGULARS or word in _IRREGULAR:
        return _SINGULARS.get(word, word)
    if re.search(r"(ss|sh|ch|x|zz|[^aeio]us|hero)es$", word):
        return word[:-2]
    if word.endswith("ies") and len(word) > 4:
        return f"{word[:-3]}y"
    return re.sub(r"(?<=\w[^sui])s$", "", word)


def _plural(word: str) -> str:
    if len(word) < 3 and word != "id":  # A unit, such as kg.
        return word
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if _singular(word) != word or re.search(r"\w{3}ed$", word):
        return word
    if re.search(r"[^aeiou]y$", word):
        return f"{word[:-1]}ies"
    return f"{word}es" if re.search(r"(s|x|z|sh|ch|hero)$", word) else f"{word}s"


def say(*templates: str, **slots: Wording | str) -> Wording:
    """One of the templates, with one of each `[a|b]`.

    Slots are filled last and in one pass, so brackets in a database's text stay text.
    """

    def wording(rng: Random) -> str:
        text, count = rng.choice(templates), 1
        while count:
            text, count = _OPTIONS.subn(lambda found: rng.choice(found[1].split("|")), text)
        fill = cache(lambda name: _text(slots[name], rng))
        text = re.sub(r" (?=[,.?])", "", " ".join(text.split()))
        return _SLOT.sub(lambda found: (said := fill(found[2])) and found[1] + said, text)

    return wording


def any_of(*choices: Wording | str) -> Wording:
    return lambda rng: _text(rng.choice(choices), rng)


def listed(parts: Sequence[Wording | str], last: str = "and") -> Wording:
    def wording(rng: Random) -> str:
        *others, final = (_text(part, rng) for part in parts)
        comma = rng.choice(("", ",")) if len(others) > 1 else ""
        return f"{', '.join(others)}{comma} {last} {final}" if others else final

    return wording


def with_article(noun: Wording | str) -> Wording:
    def wording(rng: Random) -> str:
        text = _text(noun, rng)
        return f"{'an' if re.match('(?i)[aeio]|u(?!ni|s[aeu])|hour', text) else 'a'} {text}"

    return wording


def sentence(wording: Wording, rng: Random) -> str:
    text = wording(rng)
    return text[:1].upper() + text[1:]


def _text(part: Wording | str, rng: Random) -> str:
    return part if isinstance(part, str) else part(rng)
