"""A chat's outline: its messages with a placeholder for each text. Chats of one outline are rendered only once."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tokenmill.rows.chat.messages import AUTHORED, ROLES, TEXTS, BadChat, Message, are_parts
from tokenmill.rows.chat.placeholders import (
    ANY,
    MOST_PLACEHOLDERS,
    RESERVED,
    NeedsText,
    Sealed,
    Watcher,
    any_of,
    placeholder,
)
from tokenmill.rows.chat.probes import Dialect

Outline = tuple[str | bytes, ...]
"""The tools as JSON, then each message as JSON or, if it is one placeholder and no more, as its role."""

_NAMES = ("name", "id", "tool_call_id")
_SEALED = "\0sealed"  # the key of the object that stands for a sealed value
_SEALED_IN_JSON = msgspec.json.encode({_SEALED: 0})[1:-2]


class Numbered(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    owners: list[int]  # the message of each placeholder, or -1 for the tools


class _PlainMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "user", "assistant"]
    content: Annotated[str, msgspec.Meta(min_length=1)]


_decode_plain = msgspec.json.Decoder(list[_PlainMessage]).decode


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
        self._writers = {kind: json.JSONEncoder(**style or {}, default=str) for kind, style in watcher.sealed.items()}
        self._sought = {role: speaker.sought for role, speaker in self._speakers.items()}

    def outline(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Outline, list[bytes]]:
        """The outline, and the text of each placeholder in it."""
        texts: list[bytes] = []
        outline: list[str | bytes] = [self._tools(tools, texts, seal=True) if tools else b"null"]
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

    def outline_of_plain(self, written: str) -> tuple[Outline, list[bytes]] | None:
        """`outline` straight from JSON, twice as fast, if each message is a role and one placeholder."""
        try:
            messages = _decode_plain(written)
        except (msgspec.DecodeError, RecursionError):
            return None
        texts = [message.content for message in messages]
        if self._strips and texts != list(map(str.strip, texts)):
            return None
        if sought := self._sought["assistant"]:  # which has all that the other roles' have
            joined = "".join(texts)
            for wanted in sought:
                if wanted[0] in joined and wanted in joined:
                    return None
        return (b"null", *[message.role for message in messages]), list(map(str.encode, texts))

    def in_full(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Outline, list[bytes]]:
        """An outline that keeps the texts, for a template that needs them. Only control tokens are hidden."""
        texts: list[bytes] = []
        return (
            self._tools(tools, texts, seal=False),
            *(self._message(m, texts, replace=False) for m in messages),
        ), texts

    def _tools(self, tools: list[Any] | None, texts: list[bytes], seal: bool) -> bytes:
        speaker = self._speakers["system"]
        if tools and seal and "tools" in self._writers:
            return msgspec.json.encode([self._seal("tools", tool, speaker, texts) for tool in tools])
        return msgspec.json.encode(_hide(tools, speaker, texts))

    def _seal(self, kind: str, value: Any, speaker: _Speaker, texts: list[bytes]) -> Any:
        if not (value and isinstance(value, dict)):
            return _hide(value, speaker, texts)
        texts.append(self._writers[kind].encode(value).encode())
        return {_SEALED: [kind, ANY]}

    def _call(self, fields: dict[str, Any], speaker: _Speaker, texts: list[bytes]) -> dict[str, Any]:
        outlined: dict[str, Any] = {}
        for name, value in fields.items():
            if name in _NAMES and isinstance(value, str):
                outlined[name] = self._replace(value, speaker, texts)
            elif name == "function" and isinstance(value, dict):
                outlined[name] = self._call(value, speaker, texts)
            elif name == "arguments":
                outlined[name] = self._seal("calls", value, speaker, texts)
            else:
                outlined |= _hide({name: value}, speaker, texts)
        return outlined

    def _message(self, message: Message, texts: list[bytes], replace: bool) -> bytes:
        speaker = self._speakers[message["role"]]

        def outlined(text: str) -> Any:
            return self._replace(text, speaker, texts) if replace else _hide_in_text(text, speaker, texts)

        fields: dict[str, Any] = {}
        seals = replace and "calls" in self._writers
        for name, value in self._dialect.adapt(message).items():
            if name == "role":
                fields[name] = value
            elif (name in TEXTS or (seals and name in _NAMES)) and isinstance(value, str):
                fields[name] = outlined(value)
            elif name == "content" and are_parts(value):
                fields[name] = [{**part, "text": outlined(part["text"])} for part in value]
            elif seals and name == "tool_calls":
                fields[name] = [self._call(call, speaker, texts) for call in value]
            else:
                fields |= _hide({name: value}, speaker, texts)
        return msgspec.json.encode(fields)

    def _replace(self, text: str, speaker: _Speaker, texts: list[bytes]) -> str:
        parts = [text]
        for wanted in speaker.sought:
            if wanted[0] in text and wanted in text:
                parts = speaker.split.split(text)
                break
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

    written = msgspec.json.encode(value)
    if _SEALED_IN_JSON in written:
        raise BadChat(f"it has the reserved key {_SEALED!r}")
    return hidden(value) if speaker.barred.search(written.decode()) else value


def number(outline: Outline, texts: list[bytes], watcher: Watcher | None) -> tuple[Numbered, list[bytes]]:
    """The chat for the template, and the text of each number. With no watcher, a role's equal texts share a number."""
    alike = watcher is None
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

    values: list[Any] = []
    for owner, entry in enumerate(outline, -1):
        if isinstance(entry, str):
            values.append({"role": entry, "content": next_placeholder(owner, entry)})
            continue
        first, *rest = entry.decode().split(ANY)
        role = msgspec.json.decode(entry)["role"] if alike and rest and owner >= 0 else "system"
        value = msgspec.json.decode(first + "".join(next_placeholder(owner, role) + part for part in rest))
        values.append(_with_seals(value, watcher) if watcher and _SEALED_IN_JSON in entry else value)
    return Numbered(values[1:], values[0], owners), numbered


def _with_seals(value: Any, watcher: Watcher) -> Any:
    if isinstance(value, dict):
        if _SEALED in value:
            kind, character = value[_SEALED]
            return Sealed(kind, character, watcher)
        return {key: _with_seals(item, watcher) for key, item in value.items()}
    return [_with_seals(item, watcher) for item in value] if isinstance(value, list) else value
