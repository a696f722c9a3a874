"""A transform's keywords, which mix the options of several groups."""

from dataclasses import fields
from typing import Any, TypeVar

from tokenmill.options import Options
from tokenmill.rows.builder import TokenizerOrName
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer

Group = TypeVar("Group", bound=Options)


def take(group: type[Group], keywords: dict[str, Any], **more: Any) -> Group:
    """Remove the group's options from `keywords`."""
    names = {field.name for field in fields(group)}
    return group.from_mapping({name: keywords.pop(name) for name in list(keywords) if name in names} | more)


def take_tokenizer(tokenizer: TokenizerOrName, keywords: dict[str, Any]) -> Tokenizer:
    """One that is given by name takes the options that load it."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    return make_tokenizer(take(TokenizerOptions, keywords, tokenizer=tokenizer))
