"""Before 3.11.5, as on Debian 12, Python's `(?:ab)*+` keeps the text of a round that failed.

`(?>ab)*+` means the same, and is right on every version.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?>)?)|(\))((?:[*+?]|\{[\d,]+\})\+)?")


def unsafe_groups(pattern):
    opened = []
    for part in _PART.finditer(pattern):
        if part[1]:
            opened.append(part[1])
        elif part[2] and (opened.pop() if opened else "") != "(?>" and part[3]:
            yield pattern[: part.end()]


def test_the_check_tells_the_two_forms_apart():
    assert list(unsafe_groups(r"(?:a[)(]\)(?>b)++)*+c")) == [r"(?:a[)(]\)(?>b)++)*+"]


def test_a_possessive_group_is_atomic():
    found = []
    for path in (*ROOT.glob("reward_server/**/*.py"), *ROOT.glob("trainer/**/*.py")):
        if not re.search(r"\)[*+?{]", source := path.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        joined = [node.values for node in nodes if isinstance(node, ast.JoinedStr)]
        pieces = {id(piece) for values in joined for piece in values}
        alone = [[n] for n in nodes if isinstance(n, ast.Constant) and id(n) not in pieces]
        for values in (*joined, *alone):
            text = "".join(str(v.value) if isinstance(v, ast.Constant) else "x" for v in values)
            found += [(path.name, group) for group in unsafe_groups(text)]
    assert found == []
