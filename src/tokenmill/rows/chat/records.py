"""Which columns hold a chat, and the messages in each record."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from tokenmill.arrays.lists import is_list
from tokenmill.rows.chat.messages import (
    BadChat,
    Message,
    parse_or_keep,
    read_history,
    read_messages,
    read_tools,
    read_variables,
)
from tokenmill.rows.kind import InputColumn
from tokenmill.rows.options import ExampleOptions

_VARIABLES = "chat_template_kwargs"


class ChatRecord(NamedTuple):
    chats: list[list[Message]]  # one, or the chosen and the rejected
    tools: list[Any] | None
    variables: dict[str, Any]


class ChatColumns:
    """The columns that the options name, and those that by custom go with them."""

    def __init__(self, options: ExampleOptions) -> None:
        self._chat, self._rejected = str(options.chat_column), options.pair_column
        self._alpaca = self._chat == "instruction"
        self._target = options.target_column or ("output" if self._alpaca else None)
        self._tools = options.tools_column or "tools"
        required = [self._chat, self._target, self._rejected, options.tools_column]
        optional = [self._tools, "system", _VARIABLES, *(["input", "history"] if self._alpaca else [])]
        if self._rejected and not self._target:
            optional.append("prompt")
        self.inputs = [
            InputColumn(name, "json", optional=name not in required)
            for name in dict.fromkeys([*required, *optional])
            if name
        ]

    def records(self, batch: pa.RecordBatch) -> Iterator[dict[str, Any] | str]:
        """Each record, without the columns that are all null. One that is just a chat in JSON is given as that text."""
        names = [name for name in batch.schema.names if name == self._chat or batch[name].null_count < len(batch)]
        may_be_alone = not (self._target or self._rejected)
        for row in zip(*(_values(batch[name]) for name in names), strict=True):
            if may_be_alone and type(row[0]) is str and (len(row) == 1 or not any(row[1:])):
                yield row[0]
            else:
                yield dict(zip(names, row, strict=True))

    def read(self, record: dict[str, Any] | str) -> ChatRecord:
        if isinstance(record, str):
            return ChatRecord([read_messages(record, self._chat)], None, {})
        tools = read_tools(record[self._tools], self._tools) if self._tools in record else None
        variables = read_variables(record[_VARIABLES], _VARIABLES) if _VARIABLES in record else {}
        if "tools" in variables:  # as in TRL, these come before the column's
            tools = read_tools(variables.pop("tools"), f"{_VARIABLES}.tools")
        if self._target:
            prompt = self._prompt(record, self._chat)
            chats = [prompt + self._answer(record, name) for name in (self._target, self._rejected) if name]
        elif self._rejected:
            chats = [self._answer(record, name) for name in (self._chat, self._rejected)]
            for chat in chats:
                if all(message["role"] != "user" for message in chat) or self._goes_on(record, chat):
                    chat[:0] = self._prompt(record, "prompt")
        else:
            chats = [read_messages(record[self._chat], self._chat)]
        if self._rejected and any(chat[-1]["role"] != "assistant" for chat in chats):
            raise BadChat("a chosen or rejected chat must end with the assistant's turn")
        if "system" in record and (system := _text(record, "system")):
            for chat in chats:
                if chat[0]["role"] not in ("system", "developer"):
                    chat.insert(0, {"role": "system", "content": system})
        return ChatRecord(chats, tools, variables)

    def _goes_on(self, record: dict[str, Any], chat: list[Message]) -> bool:
        """Whether a chat of several turns goes on from the record's prompt, and does not repeat it."""
        if chat[0]["role"] != "assistant" or not record.get("prompt"):
            return False
        asked = self._prompt(record, "prompt")[-1].get("content")
        return all(message.get("content") != asked for message in chat if message["role"] == "user")

    def _answer(self, record: dict[str, Any], name: str) -> list[Message]:
        return read_messages(record.get(name), name, "assistant")

    def _prompt(self, record: dict[str, Any], name: str) -> list[Message]:
        """Assistant turns in a prompt are not trained."""
        value = record.get(name)
        if self._alpaca and isinstance(value, str) and (detail := _text(record, "input")):
            value = f"{value}\n\n{detail}"
        messages = read_messages(value, name, "user")
        if self._alpaca and record.get("history"):
            messages = read_history(record["history"]) + messages
        return [{**message, "weight": 0} if message["role"] == "assistant" else message for message in messages]


def _text(record: dict[str, Any], name: str) -> str:
    value = record.get(name)
    if value is not None and not isinstance(value, str):
        raise BadChat(f"{name!r} must be text, but is {value!r:.60}")
    return value or ""


def _values(column: pa.Array) -> list[Any]:
    values: list[Any] = column.to_pylist()
    return [_without_nulls(value, column.type) for value in values] if _has_inner_parts(column.type) else values


def _has_inner_parts(kind: pa.DataType) -> bool:
    """False for text and for messages of plain strings, which need no second look."""
    item = kind.value_type if is_list(kind) else kind
    if not pa.types.is_struct(item):
        return pa.types.is_nested(item) or isinstance(item, pa.JsonType)
    is_message = {field.name for field in item} in ({"role", "content"}, {"from", "value"})
    return not is_message or any(not pa.types.is_string(field.type) for field in item)


def _without_nulls(value: Any, kind: pa.DataType) -> Any:
    """An Arrow struct gives each tool and each call the fields of all the others, as nulls."""
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return parse_or_keep(value)
    if pa.types.is_struct(kind):
        return {f.name: _without_nulls(value[f.name], f.type) for f in kind if value[f.name] is not None}
    if pa.types.is_map(kind):
        return {key: _without_nulls(item, kind.item_type) for key, item in value}
    return [_without_nulls(item, kind.value_type) for item in value] if is_list(kind) else value
