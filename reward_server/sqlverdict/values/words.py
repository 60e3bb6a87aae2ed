"""Text as the words by which a question and a value are compared."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no space need end a word, so each sign is one.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003134f"
)
WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
_ASCII_WORD = re.compile(r"[a-z]+|[0-9]+")
is_unspaced = re.compile(f"[{_UNSPACED}]").match
# Unicode does not take these apart into a letter and a mark.
_STROKED = str.maketrans("øØłŁđĐħĦðÐ\u0131", "oOlLdDhHdDi") | str.maketrans(
    {"æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "þ": "th", "Þ": "Th", "™": " ", "\xad": ""}
)

#: Words of grammar. They say nothing about which value is meant.
STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after all also am an and any are as at be been before being below
        between both but by can could did do does each either every for from had has have having
        he her here him his how i if in into is it its me my neither no nor not of on one only
        or other our out over s shall she should so some such t than that the their them then
        there these they this those to under up us was we well were what when where whether
        which while who whom whose why will with without would you your 的""",
    )
)

_IRREGULAR = {"children": "child", "people": "person", "feet": "foot", "mice": "mouse"}
_SHORTEST_PLURAL = 4


def unaccented(text: str) -> str:
    if text.isascii():
        return text
    parts = unicodedata.normalize("NFKD", text.translate(_STROKED))
    bare = "".join(sign for sign in parts if unicodedata.category(sign)[0] != "M")
    return unicodedata.normalize("NFC", bare)


def words_of(text: str) -> list[str]:
    """In lower case, without accents or punctuation."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [word.casefold() for word in WORD.findall(unaccented(text))]


@lru_cache(maxsize=1 << 15)
def stem(word: str) -> str:
    """The same for an English singular and its plural. It need not be a word."""
    word = _IRREGULAR.get(word, word)
    if len(word) >= _SHORTEST_PLURAL and word[-1] == "s" and not word.endswith(("ss", "us")):
        word = word[:-1]
    if len(word) < _SHORTEST_PLURAL:
        return word
    if word.endswith("ie"):
        return word[:-2] + "y"
    if word.endswith(("lve", "ive", "ife")):
        return word[:-2] + "f"
    if word.endswith(("se", "xe", "che", "she", "oe")):
        return stem(word[:-1])
    return word[:-2] + "an" if word.endswith("men") else word


def key_of(words: list[str], text: str) -> str:
    """Equal for `Spider-Man` and `spiderman`. Text with no word, such as `+`, is its own key."""
    return stem.__wrapped__("".join(words)) if words else text.strip()


def is_telling(word: str) -> bool:
    """Whether it can point to a value of which it is only a part."""
    return word not in STOP_WORDS and (len(word) > 1 or not word.isascii() or word.isdigit())


def pair(one: str, other: str) -> str:
    """A term for two neighbours in either order, so that `Ann Lee` finds `Lee, Ann`."""
    is_kept = one < other or (len(one) == 1 and not one.isascii())  # signs spell one word
    return f"{one}_{other}" if is_kept else f"{other}_{one}"


def terms_of(words: list[str]) -> list[str]:
    stems = [stem(word) for word in words if is_telling(word)]
    return stems + [pair(*neighbours) for neighbours in pairwise(stems)]


def initials_term(letters: str) -> str:
    return f"_{letters}"


def initials_terms(words: list[str]) -> list[str]:
    """For a name of two or three words, so that `LA` finds `Los Angeles`."""
    if not 2 <= len(words) <= 4:
        return []
    letters = "".join(word[0] for word in words if word not in STOP_WORDS)
    is_name = 2 <= len(letters) <= 3 and letters.isascii() and letters.isalpha()
    return [initials_term(letters)] if is_name else []


def is_spelt(word: str) -> bool:
    """Whether a slip of the keyboard could leave it recognisable."""
    return 4 <= len(word) <= 24 and word.isalpha()


def shortenings(word: str) -> list[str]:
    """Itself, and itself less one letter. Two words that are one slip apart share one of these."""
    return [word, *(word[:at] + word[at + 1 :] for at in range(len(word)))]


def is_one_slip(one: str, other: str) -> bool:
    """One letter added, dropped or changed, or two neighbours swapped."""
    at = next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if at is None:
        return abs(len(one) - len(other)) == 1
    one, other = one[at:], other[at:]
    return one[1:] in (other, other[1:]) or one == other[1:] or one == other[1::-1] + other[2:]


def name_stems(name: str) -> frozenset[str]:
    """Of a table or a column, written in snake case or camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return frozenset(stem(word) for word in words_of(spaced) if is_telling(word))
