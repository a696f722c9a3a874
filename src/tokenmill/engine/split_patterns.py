"""The regular expressions that cut text into words before byte-level merging."""

import re

import tokenizers

from tokenmill.engine.splitting.syntax import COUNT, class_end
from tokenmill.errors import ConfigError

_ENDINGS, _LEADER, _SPACES = "'s|'t|'re|'ve|'m|'ll|'d", r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CL100K = rf"(?i:{_ENDINGS})|{_LEADER}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_O200K = (
    rf"{_LEADER}{_UPPER}*{_LOWER}+(?i:{_ENDINGS})?|{_LEADER}{_UPPER}+{_LOWER}*(?i:{_ENDINGS})?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
PATTERNS = {
    "gpt2": _ENDINGS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": _CL100K,
    "llama3": _CL100K,
    "qwen": _CL100K.replace("{1,3}", ""),
    "qwen3.5": rf"(?i:{_ENDINGS})|{_LEADER}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "o200k": _O200K,
    "kimi": r"[\p{Han}]+|" + _O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/", ""),
}


# tiktoken's regex engine reads these otherwise than the tokenizers library's does.
_WORD = r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200c}\x{200d}]"
_RESPELLED = {
    "^": r"\A",
    "$": r"\z",
    r"\w": _WORD,
    r"\W": f"[^{_WORD}]",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_ESCAPE = r"\\[pPxu]\{[^}]*\}|\\[pP].|\\x..|\\u....|\\."
_PART = re.compile(rf"{_ESCAPE}|(?:[?*+]|{COUNT})[?+]?|\(\?[a-zA-Z-]*[:)]|\(\?<?[=!>]|.", re.DOTALL)
_UNLIKE = re.compile(r"\(\?[i-]*[a-hj-zA-Z][a-zA-Z-]*[:)]|\\[Z<>]")


def split_expression(pattern: str, option: str) -> str:
    """The expression of a name in `PATTERNS`, or `pattern` itself once checked. Errors call it `option`."""
    if pattern.lower() in PATTERNS:
        return PATTERNS[pattern.lower()]
    if re.fullmatch(r"[\w-]*|[a-z]+\d+\.\d+", pattern):
        raise ConfigError(f"{option} is one of {', '.join(PATTERNS)} or a regular expression, not {pattern!r}")
    if re.search(r"\{[0-9,]+\}\+", pattern):
        raise ConfigError(f"in {option}, write a count such as {{1,3}}+ without the +, which here would repeat it")
    try:
        tokenizers.Regex(pattern)
    except Exception as error:
        raise ConfigError(f"{option} {pattern!r} is not a regular expression: {error}") from None
    return pattern


def from_tiktoken(pattern: str, option: str) -> str:
    """As `split_expression`, for a pattern in tiktoken's syntax. The result is in the tokenizers library's."""
    parts: list[str] = []
    opened: list[int] = []
    at = 0
    while found := _PART.match(pattern, at):
        part = pattern[at : class_end(pattern, at)] if found[0] == "[" else found[0]
        at += len(part)
        if _UNLIKE.fullmatch(part) or (part[0] == "[" and re.search(r"\[:\^?\w+:\]|[^\\]--|~~", part)):
            raise ConfigError(f"in {option}, write {part} in another way: tiktoken and tokenizers read it differently")
        if parts and re.fullmatch(rf"{COUNT}\+", part):
            parts[-1] = f"(?>{parts[-1]}{part[:-1]})"
        elif re.fullmatch(r"\{\d+\}\?", part):
            parts.append(part[:-1])
        elif part == ")" and opened:
            first = opened.pop()
            parts[first:] = ["".join(parts[first:]) + part]
        else:
            opened += [len(parts)] * (part[0] == "(" and part[-1] != ")")
            parts.append(_RESPELLED.get(part) or re.sub(_ESCAPE, _respell_escape, part))
    return split_expression("".join(parts), option)


def _respell_escape(escape: re.Match[str]) -> str:
    if re.fullmatch(r"\\[pP]\w|\\x[89a-fA-F]\w", escape[0]):
        return f"{escape[0][:2]}{{{escape[0][2:]}}}"
    return _RESPELLED.get(escape[0], escape[0])
