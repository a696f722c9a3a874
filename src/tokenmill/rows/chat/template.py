"""A compiled chat template."""

import copy
import re
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from jinja2 import TemplateError, TemplateSyntaxError, nodes

from tokenmill.errors import ConfigError
from tokenmill.rows.chat.messages import REASONING, BadChat, Message
from tokenmill.rows.chat.placeholders import BLOCK_END, BLOCK_START, RESERVED, Learned, NeedsText, Watcher
from tokenmill.rows.chat.sandbox import Refusal, Sandbox

Span = tuple[int, int]

_BLOCK_MARK = re.compile(f"([{BLOCK_START}{BLOCK_END}])")
_LONGEST_SOURCE = 2**20


class Runaway(BadChat):
    """The template used up its budget."""


class Rendered(NamedTuple):
    text: str
    blocks: list[Span]  # what its generation blocks printed


class ChatTemplate:
    """A Jinja chat template with its variables, such as `bos_token`. `name` is what messages call it."""

    def __init__(self, source: str, name: str, variables: Mapping[str, Any], now: datetime) -> None:
        self.name, self.variables = name, {"documents": None, **variables}
        if len(source) > _LONGEST_SOURCE:
            raise ConfigError(f"{name} is too long for a chat template: the limit is {_LONGEST_SOURCE:,} characters")
        _check_characters(source + repr(variables), name)
        self._sandbox = Sandbox(now)
        self.lock = threading.Lock()
        """To hold while rendering, with this template or one from `with_variables`."""
        try:
            tree = self._sandbox.parse(source)
            strings = [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
            self.literal_text = "\0".join([*strings, *(node.data for node in tree.find_all(nodes.TemplateData))])
            self.reads = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"}
            self._compiled = self._sandbox.compile_guarded(tree)
        except (TemplateError, RecursionError, SyntaxError) as error:
            line = f"line {error.lineno}: " if isinstance(error, TemplateSyntaxError) else ""
            raise ConfigError(f"{name} is not a valid chat template: {line}{error}") from None
        self._globals, self._size = dict(self._compiled.globals) | self.variables, 0

    def with_variables(self, variables: Mapping[str, Any]) -> "ChatTemplate":
        """The same compiled template, with these variables over its own."""
        _check_characters(repr(variables), "a variable")
        other = copy.copy(self)
        other.variables, other._globals = {**self.variables, **variables}, {**self._globals, **variables}
        other._size = len(repr(variables))
        return other

    def render(
        self,
        messages: Sequence[Message],
        tools: list[Any] | None = None,
        *,
        prompt: bool = False,
        size: int = 0,
        watcher: Watcher | None = None,
    ) -> Rendered:
        """The text of a chat of about `size` characters, ended by the generation prompt if `prompt`."""
        guards, size = self._sandbox.guards, size + self._size
        # Some templates look through all the messages for each message.
        guards.budget, guards.watcher = 2**22 + 256 * size + len(messages) * (2**18 + 4096 * len(messages)), watcher
        given = {"messages": list(map(_with_aliases, messages)), "tools": tools, "add_generation_prompt": prompt}
        try:
            text = "".join(self._compiled.root_render_func(self._compiled.new_context(self._globals | given, True)))
        except (Learned, NeedsText):
            raise
        except Refusal as error:
            raise BadChat(f"the chat template refuses it: {error!s:.300}") from None
        except Exception as error:  # a template is a program, and can fail in any way
            failure = Runaway if guards.budget < 0 else BadChat
            raise failure(f"the chat template fails on it: {error!s:.300}") from None
        if BLOCK_START not in text:
            return Rendered(text, [])
        parts, blocks, start, length = _BLOCK_MARK.split(text), [], 0, 0
        for before, mark in zip(parts[::2], parts[1::2], strict=False):
            length += len(before)
            if mark == BLOCK_START:
                start = length
            else:
                blocks.append((start, length))
        return Rendered("".join(parts[::2]), blocks)


def _check_characters(text: str, name: str) -> None:
    if found := re.search(RESERVED, text):
        raise ConfigError(f"{name} uses the character U+{ord(found[0]):X}, which tokenmill reserves in templates")


def _with_aliases(message: Message) -> Message:
    """Templates differ on what they call reasoning, so transformers passes it under two names."""
    if len(message) > 2 or "content" not in message:
        for name in REASONING:
            if name in message:
                return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message
