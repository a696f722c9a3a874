"""A chat's outline: its messages with a placeholder for each text. Chats of one outline are rendered only once."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from tokenmill.rows.chat.messages import AUTHORED, ROLES, BadChat, Message, are_parts
from tokenmill.rows.chat.placeholders import ANY, MOST_PLACEHOLDERS, RESERVED, NeedsText, Watcher, any_of, placeholder
from tokenmill.rows.chat.probes import Dialect

Outline = tuple[str | bytes, ...]
"""The tools as JSON, then each message as JSON or, if it is one placeholder and no more, as its role."""

_TEXTS = ("content", "reasoning_content", "thinking", "reasoning")


class Numbered(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    owners: list[int]  # the message of each placeholder, or -1 for the tools


class _Speaker(NamedTuple):
    """How the texts of some roles are outlined."""

    sought: tuple[str, ...]  # what the template may see in them
    split: re.Pattern[str]
    barred: re.Pattern[str]  # the first character of each token that they cannot spell, or that placeholders use


class Outliner:
    """Makes outlines that show what the watcher has so far seen the template look for."""

    def __init__(self, dialect: Dialect, watcher: Watcher, controls: Collection[str], turn_tokens: Collection[str]):
        self._dialect, self._strips = dialect, watcher.strips
        authored, others = (_speaker(watcher.sought, barred) for barred in (turn_tokens, controls))
        self._speakers = {role: authored if role in AUTHORED else others for role in ROLES}
        self._sought = {role: speaker.sought for role, speaker in self._speakers.items()}

    def outline(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Outline, list[bytes]]:
        """The outline, and the text of each placeholder in it."""
        texts: list[bytes] = []
        outline: list[str | bytes] = [self._tools(tools, texts) if tools else b"null"]
        strips, sought, takes_strings = self._strips, self._sought, self._dialect.takes_strings
        for message in messages:
            role, text = message["role"], message.get("content")
            if len(message) == 2 and type(text) is str and text and takes_strings:
                for wanted in sought[role]:
                    if wanted[0] in text and wanted in text:  # one character is found much faster
                        break
                else:
                    if not (strips and (text[0].isspace() or text[-1].isspace())):
                        outline.append(role)
                        texts.append(text.encode())
                        continue
            outline.append(self._message(message, texts, replace=True))
        return tuple(outline), texts

    def in_full(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Outline, list[bytes]]:
        """An outline that keeps the texts, for a template that needs them. Only control tokens are hidden."""
        texts: list[bytes] = []
        return (self._tools(tools, texts), *(self._message(m, texts, replace=False) for m in messages)), texts

    def _tools(self, tools: list[Any] | None, texts: list[bytes]) -> bytes:
        return msgspec.json.encode(_hide(tools, self._speakers["system"], texts))

    def _message(self, message: Message, texts: list[bytes], replace: bool) -> bytes:
        speaker = self._speakers[message["role"]]

        def outlined(text: str) -> Any:
            return self._replace(text, speaker, texts) if replace else _hide_in_text(text, speaker, texts)

        fields = {}
        for name, value in self._dialect.adapt(message).items():
            if name == "role":
                fields[name] = value
            elif name in _TEXTS and isinstance(value, str):
                fields[name] = outlined(value)
            elif name == "content" and are_parts(value):
                fields[name] = [{**part, "text": outlined(part["text"])} for part in value]
            else:
                hidden_name = _hide(name, speaker, texts)
                fields[hidden_name] = _hide(value, speaker, texts)
        return msgspec.json.encode(fields)

    def _replace(self, text: str, speaker: _Speaker, texts: list[bytes]) -> str:
        parts = speaker.split.split(text) if any(wanted in text for wanted in speaker.sought) else [text]
        for at in range(0, len(parts), 2):
            part = parts[at]
            if core := part.strip() if self._strips else part:
                start = part.index(core[0])
                parts[at] = part[:start] + ANY + part[start + len(core) :]
                texts.append(core.encode())
        return "".join(parts)


def _speaker(sought: Collection[str], barred: Collection[str]) -> _Speaker:
    """A template never sees a barred token in a text, so that one cannot steer it either."""
    shown = tuple(sorted(wanted for wanted in sought if not any(token in wanted for token in barred)))
    rests: dict[str, list[str]] = {}
    for token in barred:
        rests.setdefault(token[0], []).append(token[1:])
    # The start of a token at the end of a text is barred too, as the next text could finish it.
    spellings = [rf"{re.escape(first)}(?={any_of(rest)}|[^\s>\]]{{0,40}}\s*\Z)" for first, rest in rests.items()]
    return _Speaker(shown, re.compile(f"({any_of(shown)})"), re.compile("|".join([*spellings, RESERVED])))


def _hide_in_text(text: str, speaker: _Speaker, texts: list[bytes]) -> str:
    texts += (character.encode() for character in speaker.barred.findall(text))
    return speaker.barred.sub(ANY, text)


def _hide(value: Any, speaker: _Speaker, texts: list[bytes]) -> Any:
    """A value that the template is given as it is, but for the barred tokens in its strings."""

    def hidden(item: Any) -> Any:
        if isinstance(item, str):
            return _hide_in_text(item, speaker, texts)
        if isinstance(item, dict):
            return {hidden(key): hidden(inner) for key, inner in item.items()}
        return list(map(hidden, item)) if isinstance(item, list) else item

    return hidden(value) if speaker.barred.search(msgspec.json.encode(value).decode()) else value


def number(outline: Outline, texts: list[bytes], alike: bool) -> tuple[Numbered, list[bytes]]:
    """The chat for the template, and the text of each number. With `alike`, a role's equal texts share a number."""
    owners: list[int] = []
    numbered: list[bytes] = []
    numbers: dict[object, int] = {}
    waiting = iter(texts)

    def next_placeholder(owner: int, role: str) -> str:
        text = next(waiting)
        found = numbers.setdefault((role, text) if alike else len(owners), len(owners))
        if found == len(owners):
            if found == MOST_PLACEHOLDERS:
                raise BadChat("it spells too many different control tokens") if alike else NeedsText
            owners.append(owner)
            numbered.append(text)
        return placeholder(found)

    values = []
    for owner, entry in enumerate(outline, -1):
        if isinstance(entry, str):
            values.append({"role": entry, "content": next_placeholder(owner, entry)})
            continue
        first, *rest = entry.decode().split(ANY)
        role = msgspec.json.decode(entry)["role"] if alike and rest and owner >= 0 else "system"
        values.append(msgspec.json.decode(first + "".join(next_placeholder(owner, role) + part for part in rest)))
    return Numbered(values[1:], values[0], owners), numbered  # type: ignore[arg-type]
