"""The regular expressions that cut text into words before byte-level merging."""

import re

import tokenizers

from tokenmill.errors import ConfigError

_ENDINGS, _LEADER, _SPACES = "'s|'t|'re|'ve|'m|'ll|'d", r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CL100K = rf"(?i:{_ENDINGS})|{_LEADER}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
PATTERNS = {
    "gpt2": _ENDINGS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": _CL100K,
    "llama3": _CL100K,
    "qwen": _CL100K.replace("{1,3}", ""),
    "o200k": rf"{_LEADER}{_UPPER}*{_LOWER}+(?i:{_ENDINGS})?|{_LEADER}{_UPPER}+{_LOWER}*(?i:{_ENDINGS})?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
}


def split_expression(pattern: str, option: str) -> str:
    """The expression of a name in `PATTERNS`, or `pattern` itself once checked. Errors call it `option`."""
    if pattern.lower() in PATTERNS:
        return PATTERNS[pattern.lower()]
    if re.fullmatch(r"[\w-]*", pattern):
        raise ConfigError(f"{option} is one of {', '.join(PATTERNS)} or a regular expression, not {pattern!r}")
    if re.search(r"\{[0-9,]+\}\+", pattern):
        raise ConfigError(f"in {option}, write a count such as {{1,3}}+ without the +, which here would repeat it")
    try:
        tokenizers.Regex(pattern)
    except Exception as error:
        raise ConfigError(f"{option} {pattern!r} is not a regular expression: {error}") from None
    return pattern
