"""Which columns hold a chat, and the messages in each record."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tokenmill.arrays.lists import is_list
from tokenmill.rows.chat.messages import BadChat, Message, parse_or_keep, read_history, read_messages, read_tools
from tokenmill.rows.kind import InputColumn
from tokenmill.rows.options import ExampleOptions


class ChatColumns:
    """The columns that the options name, and those that by custom go with them."""

    def __init__(self, options: ExampleOptions) -> None:
        self._chat, self._rejected = str(options.chat_column), options.pair_column
        self._alpaca = self._chat == "instruction"
        self._target = options.target_column or ("output" if self._alpaca else None)
        self._tools = options.tools_column or "tools"
        required = [self._chat, self._target, self._rejected, options.tools_column]
        optional = [self._tools, "system", *(["input", "history"] if self._alpaca else [])]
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

    def read(self, record: dict[str, Any] | str) -> tuple[list[list[Message]], list[Any] | None]:
        """The record's chat, or its chosen and rejected ones, and its tools."""
        if isinstance(record, str):
            return [read_messages(record, self._chat)], None
        tools = read_tools(record[self._tools], self._tools) if self._tools in record else None
        if self._target:
            prompt = self._prompt(record, self._chat)
            chats = [prompt + self._answer(record, name) for name in (self._target, self._rejected) if name]
        elif self._rejected:
            chats = [self._answer(record, name) for name in (self._chat, self._rejected)]
            for chat in chats:
                if all(message["role"] != "user" for message in chat):
                    chat[:0] = self._prompt(record, "prompt")
        else:
            chats = [read_messages(record[self._chat], self._chat)]
        if self._rejected and any(chat[-1]["role"] != "assistant" for chat in chats):
            raise BadChat("a chosen or rejected chat must end with the assistant's turn")
        if "system" in record and (system := _text(record, "system")):
            for chat in chats:
                if chat[0]["role"] not in ("system", "developer"):
                    chat.insert(0, {"role": "system", "content": system})
        return chats, tools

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
    return item.num_fields != 2 or any(not pa.types.is_string(field.type) for field in item)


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
