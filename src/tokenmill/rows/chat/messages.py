"""The shapes that chats come in, all turned into a list of messages with a role and content."""

import json
from typing import Any

import msgspec

from tokenmill.options import suggestion

Message = dict[str, Any]

ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "ipython", "function", "environment"})
AUTHORED = frozenset({"system", "developer", "assistant"})
"""The roles whose text is the data set's own. The others speak for users and tools."""
REASONING = ("reasoning_content", "thinking", "reasoning")
TEXTS = ("content", *REASONING)
_TRAIN_FLAGS = ("weight", "train", "training", "loss")
_OTHER_NAMES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function_response": "tool",
    "function_call": "assistant",
}
_MESSAGE_FIELDS = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
_SHARE_GPT = {"from": "role", "value": "content"}
_TEXT_PARTS = ("text", "input_text", "output_text")
# `apply_chat_template` would act on these itself.
_NOT_VARIABLES = ("messages", "chat_template", "add_generation_prompt", "continue_final_message")
_decode = msgspec.json.Decoder().decode


class BadChat(Exception):
    """A chat that cannot become rows, and why."""


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadChat(f"{what} is not valid JSON: {error}") from None


def parse_or_keep(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def read_history(value: Any) -> list[Message]:
    """Alpaca's earlier turns, which are pairs of a question and its answer."""
    try:
        pairs = msgspec.convert(parse_or_keep(value) if isinstance(value, str) else value, list[tuple[str, str]])
    except msgspec.ValidationError:
        raise BadChat(f"'history' must be a list of [question, answer] pairs, but is {value!r:.60}") from None
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in pairs for role, text in zip(roles, pair, strict=True)]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(value.keys() >= fields for fields in _MESSAGE_FIELDS)


def read_messages(value: Any, column: str, text_role: str | None = None) -> list[Message]:
    """The messages in a column's value. A plain string is one message of `text_role`, where there is one."""
    if isinstance(value, str) and text_role:
        parsed = parse_or_keep(value) if value.startswith(("[", "{")) else None
        if not _is_message(parsed[0] if isinstance(parsed, list) and parsed else parsed):
            return [{"role": text_role, "content": value}]
        value = parsed
    elif isinstance(value, str):
        if value[:1] != "[" and not value.lstrip().startswith(("[", "{")):
            raise BadChat(f"{column!r} is text, not a list of messages; for a prompt, also give target_column")
        value = parse_json(value, repr(column))
    if text_role and _is_message(value):
        value = [value]
    if not isinstance(value, list) or not value:
        found = "missing or null" if value is None else "empty" if value == [] else f"{value!r:.60}"
        raise BadChat(f"{column!r} must be a list of messages, but is {found}")
    messages = []
    for message in value:
        try:
            is_plain = len(message) == 2 and type(message["content"]) is str and message["role"] in ROLES
        except (TypeError, KeyError):
            is_plain = False
        try:
            messages.append(message if is_plain else _read_message(message))
        except BadChat as error:
            raise BadChat(f"message {len(messages) + 1} of {column!r} {error}") from None
    return messages


def _read_message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadChat(f"is {given!r:.60}, not an object with a role and content")
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message = {_SHARE_GPT.get(key, key): value for key, value in message.items()}
    if not isinstance(name := message.get("role"), str):
        raise BadChat(f"has no role; its fields are {list(message)}")
    role = message["role"] = _OTHER_NAMES.get(name.lower(), name.lower())
    if role not in ROLES:
        raise BadChat(f"has the unknown role {name!r:.60}{suggestion(name, sorted(ROLES))}")
    if name.lower() == "function_call":
        message["tool_calls"] = message.pop("content", None)
    elif "function_call" in message:
        call = message.pop("function_call")
        message["tool_calls"] = _read_calls(message.get("tool_calls", [])) or call
    if "tool_calls" in message:
        message["tool_calls"] = _read_calls(message["tool_calls"])
        if not message["tool_calls"]:
            del message["tool_calls"]
        elif role != "assistant":
            raise BadChat(f"has tool calls, but its role is {name!r}")
    if role == "assistant":
        for field in REASONING:
            if not isinstance(message.get(field, ""), str):
                raise BadChat(f"has {message[field]!r:.60} as its {field!r}, which is not text")
        for flag in _TRAIN_FLAGS:
            if flag in message:
                if message[flag] not in (0, 1):
                    raise BadChat(f"has {message[flag]!r:.60} as its {flag!r}, which must be 0, 1, true or false")
                if not message[flag]:
                    message["weight"] = 0
    content = message.get("content")
    if content is None:
        if "tool_calls" not in message:
            raise BadChat(f"has no content; its fields are {list(message)}")
    elif isinstance(content, list) and (role in AUTHORED or role == "user" or are_parts(content)):
        message["content"] = [_read_part(part, role) for part in content]
    elif not isinstance(content, str) and (role in AUTHORED or role == "user"):  # a tool may answer with any value
        raise BadChat(f"has {content!r:.60} as its content, which is neither text nor a list of text parts")
    return message


def are_parts(content: Any) -> bool:
    """Whether content is a list of parts, and not a tool's result that happens to be a list."""
    kinds = (*_TEXT_PARTS, "image", "image_url", "audio", "video")
    return (
        isinstance(content, list)
        and bool(content)
        and all(isinstance(part, dict) and part.get("type") in kinds for part in content)
    )


def _read_part(part: Any, role: str) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.get("type", "text") if isinstance(part, dict) else None
    if kind == "thinking" and role == "assistant" and isinstance(part.get("thinking"), str):
        return {"type": "thinking", "thinking": part["thinking"]}
    if kind not in _TEXT_PARTS or not isinstance(part.get("text"), str):
        raise BadChat(f"has a part that is not text: {part!r:.60}")
    return {"type": "text", "text": part["text"]}


def _read_calls(calls: Any) -> list[Any]:
    if isinstance(calls, str):
        calls = parse_json(calls, "has a tool call that") if calls.strip() else []
    read = []
    for call in calls if isinstance(calls, list) else [calls]:
        if isinstance(call, dict) and "function" not in call:
            named = {key: call[key] for key in ("id",) if key in call}
            call = {**named, "type": "function", "function": {k: v for k, v in call.items() if k not in ("id", "type")}}
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadChat(f"has a tool call with no name: {call!r:.60}")
        read.append(call if function.get("arguments") is not None else with_arguments(call, {}))
    return read


def with_arguments(call: dict[str, Any], arguments: Any) -> dict[str, Any]:
    return {**call, "function": {**call["function"], "arguments": arguments}}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def read_variables(value: Any, column: str) -> dict[str, Any]:
    """A record's own variables for the template."""
    if isinstance(value, str):
        value = parse_json(value, repr(column)) if value.strip() else None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadChat(f'{column!r} must be an object such as {{"enable_thinking": false}}, but is {value!r:.60}')
    for name in _NOT_VARIABLES:
        if name in value:
            raise BadChat(f"{column!r} cannot set {name!r}, which is not a variable of the template")
    return dict(value)


def read_tools(value: Any, column: str) -> list[Any] | None:
    """A chat's tool definitions. An empty list means none."""
    if isinstance(value, str):
        value = parse_json(value, repr(column)) if value.strip() else None
    if value is None or value == []:
        return None
    if isinstance(value, list):
        tools = [parse_json(tool, f"a tool in {column!r}") if isinstance(tool, str) else tool for tool in value]
        if all(isinstance(tool, dict) for tool in tools):
            return tools
    raise BadChat(f"{column!r} must be a list of tool definitions, but is {value!r:.60}")
