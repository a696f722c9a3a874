"""The options for chats."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from typing import TYPE_CHECKING, Any, Literal

from tokenmill.errors import ConfigError
from tokenmill.options import option
from tokenmill.rows.options_base import KindOptions

if TYPE_CHECKING:
    from tokenmill.rows.kind import RowKind


@dataclass(frozen=True, kw_only=True)
class ChatOptions(KindOptions):
    """Chats"""

    chat_column: str | None = option(
        None, "column of messages, or of prompts; gives input_ids, labels and attention_mask", metavar="COLUMN"
    )
    chat_template: str | None = option(
        None, "a Jinja file, or the name of one of the model's templates, if not its default", metavar="FILE|NAME"
    )
    loss_on: Literal["assistant", "last", "all"] = option(
        "assistant", "train on every assistant turn, on the last one, or on all tokens"
    )
    tools_column: str | None = option(None, "column of tool definitions, if not `tools`", metavar="COLUMN")
    chat_variable: tuple[str, ...] = option(
        (), "a variable for the template, such as enable_thinking=false", metavar="KEY=VALUE"
    )
    chat_date: str | None = option(
        None, "the date that a template prints as today's; by default the day the job starts", metavar="YYYY-MM-DD"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.chat_variable, Mapping):
            pairs = tuple(f"{key}={json.dumps(value)}" for key, value in self.chat_variable.items())
            object.__setattr__(self, "chat_variable", pairs)
        for field in fields(ChatOptions):
            if self.chat_column is None and getattr(self, field.name) != field.default:
                raise ConfigError(f"{field.name} needs chat_column (--chat-column): name the column of messages")
        for name in self.template_variables():
            if name in ("messages", "tools", "add_generation_prompt") or not name.isidentifier():
                raise ConfigError(f"chat_variable cannot set {name!r}")
        try:
            date.fromisoformat(self.chat_date or "2000-01-01")
        except ValueError:
            raise ConfigError(f"chat_date must be a date such as 2026-07-31, not {self.chat_date!r}") from None

    def template_variables(self) -> dict[str, Any]:
        """`chat_variable` as a dictionary. A value is JSON where it can be, and otherwise text."""
        variables = {}
        for pair in self.chat_variable:
            name, equals, text = pair.partition("=")
            if not equals:
                raise ConfigError(f"chat_variable is written KEY=VALUE, such as enable_thinking=false, not {pair!r}")
            try:
                variables[name] = json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
            except ValueError:
                variables[name] = text
        return variables

    def row_kind(self) -> "type[RowKind] | None":
        if self.chat_column is None:
            return super().row_kind()
        from tokenmill.rows.chat.kind import ChatRows

        return ChatRows
