"""A chat's outline: its messages with a placeholder for each text. Chats of one outline are rendered only once."""

import json
import re
from collections.abc import Callable, Collection, Sequence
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

_KINDS = {"name": "names", "id": "ids", "tool_call_id": "ids"}  # of `Watcher.replaced`, by field
_MOST_KEPT_TOOLS = 2**22  # bytes
_SEALED = "\0sealed"  # the key of the object that stands for a sealed value
_SEALED_IN_JSON = msgspec.json.encode({_SEALED: 0})[1:-2]


class Numbered(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    owners: list[int]  # the message of each placeholder, or -1 for the tools


class _PlainMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "user", "assistant"]
    content: Annotated[str, msgspec.Meta(min_length=1)]


class _ShareGptMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "human", "gpt"] = msgspec.field(name="from")
    content: Annotated[str, msgspec.Meta(min_length=1)] = msgspec.field(name="value")


_decode_plain = msgspec.json.Decoder(list[_PlainMessage]).decode
_decode_share_gpt = msgspec.json.Decoder(list[_ShareGptMessage]).decode
_SHARE_GPT_ROLES = {"system": "system", "human": "user", "gpt": "assistant"}


class _Speaker(NamedTuple):
    """How the texts of some roles are outlined."""

    sought: tuple[str, ...]  # what the template may see in them
    split: re.Pattern[str]
    barred: re.Pattern[str]  # the first character of each token that they cannot spell, or that placeholders use


class Outliner:
    """Makes outlines that show what the watcher has so far seen the template look for."""

    def __init__(
        self,
        dialect: Dialect,
        watcher: Watcher,
        controls: Collection[str],
        turn_tokens: Collection[str],
        replaced: frozenset[str],
    ) -> None:
        self._dialect, self._strips, self._replaced = dialect, watcher.strips, replaced
        self._names = {name for name, kind in _KINDS.items() if kind in replaced}
        self._tool_texts = {*(self._names & {"name"}), *(["description"] if "descriptions" in replaced else [])}
        self._kept_tools: dict[bytes, tuple[bytes, list[bytes]]] = {}
        self._kept_bytes = 0
        authored, others = (_speaker(watcher.sought, barred) for barred in (turn_tokens, controls))
        self._speakers = {role: authored if role in AUTHORED else others for role in ROLES}
        self._writers = {
            kind: _json_writer(style or {})
            for kind, style in watcher.sealed.items()
            if {"tools": "descriptions", "calls": "arguments"}[kind] in replaced
        }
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

    def outline_of_plain(self, written: str) -> tuple[Outline, list[bytes]] | None:
        """`outline` straight from JSON, twice as fast, if each message is a role and one placeholder."""
        messages: list[_PlainMessage] | list[_ShareGptMessage]
        try:
            if '"from"' in written[:16]:
                messages = _decode_share_gpt(written)
                roles = [_SHARE_GPT_ROLES[message.role] for message in messages]
            else:
                messages = _decode_plain(written)
                roles = [message.role for message in messages]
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
        return (b"null", *roles), list(map(str.encode, texts))

    def in_full(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Outline, list[bytes]]:
        """An outline that keeps the texts, for a template that needs them. Only control tokens are hidden."""
        texts: list[bytes] = []
        return (
            msgspec.json.encode(_hide(tools, self._speakers["system"], texts)),
            *(self._message(m, texts, replace=False) for m in messages),
        ), texts

    def _tools(self, tools: list[Any], texts: list[bytes]) -> bytes:
        speaker = self._speakers["system"]
        if "tools" in self._writers:
            return msgspec.json.encode([self._seal("tools", tool, speaker, texts) for tool in tools])
        if (written := msgspec.json.encode(tools)) not in self._kept_tools:  # many chats share their tools
            self._kept_bytes += 256 + len(written)
            if self._kept_bytes > _MOST_KEPT_TOOLS:
                self._kept_tools, self._kept_bytes = {}, 0
            own: list[bytes] = []
            self._kept_tools[written] = msgspec.json.encode(self._opened(tools, self._tool_texts, speaker, own)), own
        entry, own = self._kept_tools[written]
        texts += own
        return entry

    def _seal(self, kind: str, value: Any, speaker: _Speaker, texts: list[bytes]) -> Any:
        if not (value and isinstance(value, dict)):
            return self._opened(value, None, speaker, texts)
        texts.append(self._writers[kind](value).encode())
        return {_SEALED: [kind, ANY]}

    def _opened(self, value: Any, fields: Collection[str] | None, speaker: _Speaker, texts: list[bytes]) -> Any:
        """A value that the template looks into, with placeholders for the strings in these fields, or in all."""
        if isinstance(value, str):
            return self._replace(value, speaker, texts) if fields is None else _hide_in_text(value, speaker, texts)
        if isinstance(value, list):
            return [self._opened(item, fields, speaker, texts) for item in value]
        if not isinstance(value, dict):
            return value
        opened = {}
        for name, item in value.items():
            key = _hide_in_text(name, speaker, texts) if isinstance(name, str) else name
            if key == _SEALED or key in opened:
                raise BadChat(f"it has the reserved key {name!r}")
            if fields and name in fields and isinstance(item, str):
                opened[key] = self._replace(item, speaker, texts)
            else:
                opened[key] = self._opened(item, fields, speaker, texts)
        return opened

    def _call(self, fields: dict[str, Any], speaker: _Speaker, texts: list[bytes]) -> dict[str, Any]:
        outlined: dict[str, Any] = {}
        for name, value in fields.items():
            if name in self._names and isinstance(value, str):
                outlined[name] = self._replace(value, speaker, texts)
            elif name == "type" and value == "function":
                outlined[name] = value
            elif name == "function" and isinstance(value, dict):
                outlined[name] = self._call(value, speaker, texts)
            elif name == "arguments" and "calls" in self._writers:
                outlined[name] = self._seal("calls", value, speaker, texts)
            elif name == "arguments" and "arguments" in self._replaced:
                outlined[name] = self._opened(value, None, speaker, texts)
            else:
                outlined |= _hide({name: value}, speaker, texts)
        return outlined

    def _message(self, message: Message, texts: list[bytes], replace: bool) -> bytes:
        speaker, outlined = self._speakers[message["role"]], self._replace if replace else _hide_in_text
        fields: dict[str, Any] = {}
        for name, value in self._dialect.adapt(message).items():
            if name == "role":
                fields[name] = value
            elif (name in TEXTS or name in self._names) and isinstance(value, str):
                fields[name] = value and outlined(value, speaker, texts)
            elif name == "content" and are_parts(value):
                fields[name] = [{**part, "text": outlined(part["text"], speaker, texts)} for part in value]
            elif replace and name == "tool_calls":
                fields[name] = [self._call(call, speaker, texts) for call in value]
            else:
                fields |= _hide({name: value}, speaker, texts)
        return msgspec.json.encode(fields)

    def _replace(self, text: str, speaker: _Speaker, texts: list[bytes]) -> str:
        for wanted in speaker.sought:
            if wanted[0] in text and wanted in text:
                parts = speaker.split.split(text)
                break
        else:
            if text and not (self._strips and (text[0].isspace() or text[-1].isspace())):
                texts.append(text.encode())
                return ANY
            parts = [text]
        for at in range(0, len(parts), 2):
            part = parts[at]
            if core := part.strip() if self._strips else part:
                start = part.index(core[0])
                parts[at] = part[:start] + ANY + part[start + len(core) :]
                texts.append(core.encode())
        return "".join(parts)


def _json_writer(style: dict[str, Any]) -> Callable[[Any], str]:
    return json.JSONEncoder(**style, default=str, check_circular=False).encode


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
    if not speaker.barred.search(text):
        return text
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
