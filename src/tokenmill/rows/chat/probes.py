"""What a template does, learned by rendering a few small chats. There is no code for any one model."""

import re
from collections.abc import Collection
from typing import Any

from tokenmill.errors import ConfigError
from tokenmill.rows.chat.messages import ROLES, BadChat, Message, are_parts, as_json, parse_json, with_arguments
from tokenmill.rows.chat.placeholders import ANY, any_of
from tokenmill.rows.chat.template import ChatTemplate, Runaway

_ASK, _ANSWER, _AGAIN, _RESULT = "Zq1ask", "Zq2answer", "Zq3again", "Zq4result"
_MARKUP = r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,30}\]"
_LONGEST_PREFILL = 100  # characters; a prompt may open a turn, as with `<think>`, but no more
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look",
            "description": "Look.",
            "parameters": {"type": "object", "properties": {"at": {"type": "string", "description": "Where."}}},
        },
    }
]


def shared_length(first: str, second: str) -> int:
    """The length of the start that two texts share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _chat(*contents: Any) -> list[Message]:
    return [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]


def _tool_chat(arguments: Any, result: Any = _RESULT, **fields: Any) -> list[Message]:
    call = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": arguments}}
    answer = {"role": "tool", "name": "look", "tool_call_id": "call00001", "content": result}
    return [*_chat(_ASK), {"role": "assistant", **fields, "tool_calls": [call]}, answer]


def _parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


class Dialect:
    """The forms of content and tool calls that a template can print. Given another, it fails or prints nonsense."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._needs_tools = False
        self._needs_tools = not self._text(_chat(_ASK)) and not self._text(_chat(_parts(_ASK)))
        self.takes_strings = self._prints(_chat(_ASK, _ANSWER), _ASK, _ANSWER)
        written = '{"at":   "Zq5"}'
        self._takes_objects = self._prints(self._spelled(_tool_chat({"at": "Zq5"}, content="")), "Zq5")
        text = self._text(self._spelled(_tool_chat(written, content="")))
        self._takes_json = written in text or not self._takes_objects
        self._takes_objects |= written not in text
        arguments = {"at": "Zq5"} if self._takes_objects else written
        text = self._text(self._spelled(_tool_chat(arguments, content="")))
        self.prints_calls, self.prints_tools = "Zq5" in text, "Where." in text
        self._takes_no_content = bool(self._text(self._spelled(_tool_chat(arguments))))
        two = _parts("Zq6", "Zq7")
        chats = {
            "system": [{"role": "system", "content": two}, *_chat(_ASK, _ANSWER)],
            "user": _chat(two, _ANSWER),
            "assistant": _chat(_ASK, two),
            "tool": _tool_chat(arguments, two, content=""),
        }
        takes = {role: self._prints(self._spelled(chat), "Zq6", "Zq7") for role, chat in chats.items()}
        thought = [{"type": "thinking", "thinking": "Zq6"}, *_parts("Zq7")]
        self._takes_thoughts = self._prints(self._spelled(_chat(_ASK, thought)), "Zq6", "Zq7")
        self._takes_parts = {
            role: takes.get(role, takes["system" if role == "developer" else "tool"]) for role in ROLES
        }

    def adapt(self, message: Message) -> Message:
        """The message in a form that the template takes. One that it takes already is not changed."""
        content = message.get("content")
        if content is None and not self._takes_no_content:
            message = {**message, "content": ""}
        elif isinstance(content, list):
            takes_parts = self._takes_parts[message["role"]]
            if message["role"] == "assistant" and not (takes_parts and self._takes_thoughts):
                if thoughts := "".join(part.get("thinking", "") for part in content):
                    message = {**message, "reasoning_content": message.get("reasoning_content", "") + thoughts}
                content = [part for part in content if "text" in part]
                message = {**message, "content": content}
            if not takes_parts and (are_parts(content) or not content):
                message = {**message, "content": "".join(part["text"] for part in content)}
        if "tool_calls" in message:
            message = {**message, "tool_calls": [self._adapt_call(call) for call in message["tool_calls"]]}
        return message if self.takes_strings else self._spelled([message])[0]

    def _adapt_call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments = call["function"]["arguments"]
        if isinstance(arguments, str) and not self._takes_json:
            return with_arguments(call, parse_json(arguments or "{}", "the text of a tool call's arguments"))
        if not isinstance(arguments, str) and not self._takes_objects:
            return with_arguments(call, as_json(arguments))
        return call

    def _spelled(self, messages: list[Message]) -> list[Message]:
        if self.takes_strings:
            return messages
        return [
            {**message, "content": _parts(message["content"])} if isinstance(message.get("content"), str) else message
            for message in messages
        ]

    def render(self, messages: list[Message], prompt: bool = False) -> str:
        """The text of a probe, with tools if it or the template calls for them."""
        with_tools = self._needs_tools or any("tool_calls" in message for message in messages)
        return self._template.render(messages, _TOOLS if with_tools else None, prompt=prompt).text

    def _text(self, messages: list[Message]) -> str:
        try:
            return self.render(messages)
        except Runaway as error:
            raise ConfigError(f"{self._template.name} cannot be used: given a small chat, {error}") from None
        except BadChat:
            return ""

    def _prints(self, messages: list[Message], *texts: str) -> bool:
        text = self._text(messages)
        return all(wanted in text for wanted in texts) and not re.search(r"""['"]text\\?['"]: \\?['"]Zq""", text)


class Frame:
    """What a template prints around an assistant's turn. Raises `ConfigError` if that cannot be told."""

    def __init__(self, template: ChatTemplate, dialect: Dialect, controls: Collection[str]) -> None:
        def render(messages: list[Message], prompt: bool = False) -> str:
            return dialect.render([dialect.adapt(message) for message in messages], prompt)

        def refusal(why: object) -> ConfigError:
            return ConfigError(f"cannot tell which tokens are the assistant's in {template.name}: {why}")

        try:
            prompt, one = render(_chat(_ASK), True), render(_chat(_ASK, _ANSWER))
        except BadChat as error:
            raise refusal(f"given one question and its answer, {error}") from None
        if _ASK not in prompt or not 0 <= one.find(_ASK) < one.find(_ANSWER) or one.count(_ANSWER) > 1:
            raise refusal("it does not print a question and then, once, its answer")
        try:
            two = render(_chat(_ASK, _ANSWER, _AGAIN, _RESULT))
        except BadChat:  # it takes single turns only
            two = ""
        unusual = [token for token in controls if not re.fullmatch(_MARKUP, token) and token in one + two]
        self.marks = re.compile(f"({ANY}|{_MARKUP}|{any_of(unusual)})")
        """Placeholders, and whatever is or looks like a control token."""

        asked, answered = prompt.rpartition(_ASK)[2], one.rpartition(_ASK)[2].partition(_ANSWER)[0]
        self.opening = asked[: self.shared(asked, answered)]
        """From the end of a question to the first character that the model produces."""
        self.prefill = asked[len(self.opening) :]
        """What the generation prompt has beyond that, such as `<think>`."""
        if len(self.marks.sub("", self.prefill)) > _LONGEST_PREFILL:
            raise refusal("its generation prompt has instructions that the finished chat lacks")
        tail = one.partition(_ANSWER)[2]
        between = two.partition(_ANSWER)[2].partition(_AGAIN)[0]
        closing = tail[: self.shared(tail, between)].rstrip() or tail.rstrip()
        if self.opening.strip() and tail.endswith(self.opening):  # it ends every chat with a generation prompt
            closing = tail.removesuffix(self.opening) + self.next_mark(self.opening, 0)
        eos = template.variables.get("eos_token") or ""
        if eos and eos in closing:
            closing = closing[: closing.index(eos) + len(eos)]
        self.after_stop = tail[len(closing) :]
        """What follows the stop token at the end of a chat."""
        self.prints_stop = bool(closing)
        self.stop = self.stop_after_calls = self.next_mark(between, 0) or eos
        """If it prints none: the token that opens the next message, which is then how the model stops."""
        if not closing:
            try:
                called = _tool_chat({"at": "Zq5"}, content="")
                self.stop_after_calls = self.next_mark(render(called), len(render(called[:2]))) or self.stop
            except BadChat:
                pass
        around = [*self.marks.findall(between + tail), *self.marks.findall(self.opening)[:1]]
        self.turn_marks = {*around, eos, template.variables.get("bos_token") or ""}
        """The tokens that end a turn or open one."""
        self.printed = one + two + prompt

    def shared(self, first: str, second: str) -> int:
        """The length of the start that two texts share, but for any control token that they share only part of."""
        length = shared_length(first, second)
        for text in (first, second):
            for mark in self.marks.finditer(text, max(length - 64, 0), length + 64):
                if mark.start() < length < mark.end():
                    length = mark.start()
        return length

    def next_mark(self, text: str, start: int) -> str:
        """The control token at `start`, with any white space before it."""
        found = self.marks.search(text, start, start + 64)
        return text[start : found.end()] if found and not text[start : found.start()].strip() else ""
