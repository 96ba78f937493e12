"""RE2's regular expressions, in which ONNX writes patterns, translated to Python's."""

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import TypeAlias

Ranges: TypeAlias = list[tuple[int, int]]  # of code points, in order, with both ends included

# Each pair of characters is a range. In RE2, unlike in Python, all of these are ASCII.
_POSIX = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\x00\x7f",
    "blank": "\t\t  ",
    "cntrl": "\x00\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_PERL = {"d": _POSIX["digit"], "s": "\t\n\f\r  ", "w": _POSIX["word"]}
_ANCHORS = {r"\b": r"(?a:\b)", r"\B": r"(?!(?a:\b))", r"\z": r"\Z", r"\A": r"\A"}

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\0[0-7]{0,2}|\\[1-7][0-7]{1,2}|\\."
_MEMBER = rf"\[:\^?\w+:\]|{_ESCAPE}"
_TOKEN = re.compile(
    rf"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<escape>{_ESCAPE})
    | \[(?P<negated>\^?+)(?P<members>\]?+(?:{_MEMBER}|[^]])*+)\]
    | \(\?(?P<on>[imsU]*)(?:-(?P<off>[imsU]+))?(?P<scope>[:)])
    | (?P<group>\((?:\?P?<\w+>)?)
    | (?P<repeat>[*+?]|\{{\d+(?:,\d*)?\}})(?P<lazy>\??)
    | .""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=64)
def compile_re2(pattern: str) -> re.Pattern[str]:
    """Groups do not capture. Unicode classes are known by category, but not by script."""
    try:
        return re.compile("".join(_translate(pattern)))
    except (re.error, OverflowError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"the pattern {pattern!r} cannot be used: {cause}") from None


def _translate(pattern: str) -> Iterator[str]:
    # RE2 changes flags anywhere, and Python only for a group. So each atom gets its own.
    scopes: list[set[str]] = [set()]
    repeated = False
    for token in _TOKEN.finditer(pattern):
        flags = scopes[-1]
        if token["repeat"]:
            if repeated:  # Python would take it as possessive
                raise re.error("a repetition is repeated")
            yield token["repeat"] + "?" * (bool(token["lazy"]) != ("U" in flags))
        elif token["scope"] or token["group"]:
            changed = (flags | set(token["on"] or "")) - set(token["off"] or "")
            if token["scope"] == ")":
                scopes[-1] = changed
            else:
                scopes.append(changed)
                yield "(?:"
        elif token[0] == ")" and len(scopes) > 1:
            scopes.pop()
            yield ")"
        elif token[0] in "|)":
            yield token[0]
        else:
            inline = "".join(sorted(flags - {"U"}))
            yield from (f"(?{inline}:{atom})" for atom in _atoms(token, "m" in flags))
        repeated = bool(token["repeat"])


def _atoms(token: re.Match[str], multiline: bool) -> list[str]:
    text = token[0]
    if token["quoted"] is not None:
        return [*map(re.escape, token["quoted"])]
    if token["members"] is not None:
        members = re.findall(f"{_MEMBER}|.", token["members"], re.DOTALL)
        return [f"[{token['negated']}{''.join(m if m == '-' else _member(m) for m in members)}]"]
    if token["escape"]:
        return [_ANCHORS.get(text) or f"[{_member(text)}]"]
    if text in "[\\":
        raise re.error(f"a {text} is not completed")
    if text == "$" and not multiline:  # Python's would also match before a last line break
        return [r"\Z"]
    return [text if text in ".^$" else re.escape(text)]


def _member(text: str) -> str:
    """A character, an escape or a named class, as it is written between brackets."""
    if len(text) == 1:
        return re.escape(text)
    letter, name = text[1], text[2:].strip("{}:]")
    if letter == ":" and text[0] == "[" and name.lstrip("^") in _POSIX:
        return _spell(_ascii(_POSIX[name.lstrip("^")]), negated=name[0] == "^")
    if letter.lower() in _PERL:
        return _spell(_ascii(_PERL[letter.lower()]), negated=letter.isupper())
    if letter in "pP":
        return _spell(_category(name.lstrip("^")), (letter == "P") != name.startswith("^"))
    if letter == "x":
        return f"\\U{name:0>8}"
    if text[0] == "\\" and (letter in "afnrtv0" or not letter.isalnum() or name.isdigit()):
        return text
    raise re.error(f"{text} is not supported")


def _ascii(pairs: str) -> Ranges:
    return list(zip(map(ord, pairs[::2]), map(ord, pairs[1::2]), strict=True))


@cache
def _category(name: str) -> Ranges:
    ranges, first = [], 0
    for category, run in itertools.groupby(map(unicodedata.category, map(chr, range(0x110000)))):
        count = len(list(run))
        if name == "Any" or (name in (category, category[0]) and category != "Cn"):
            ranges.append((first, first + count - 1))
        first += count
    if not ranges:
        raise re.error(f"the Unicode class {name!r} is not supported, only general categories")
    return ranges


def _spell(ranges: Iterable[tuple[int, int]], negated: bool) -> str:
    if negated:
        ends = [-1, *itertools.chain(*ranges), sys.maxunicode + 1]
        ranges = [(a + 1, b - 1) for a, b in zip(ends[::2], ends[1::2], strict=True) if b - a > 1]
    return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
