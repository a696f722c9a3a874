"""A model's chat templates, chosen by the options and checked before any data is read."""

import os
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from tokenmill.errors import ConfigError
from tokenmill.options import suggestion
from tokenmill.rows.chat.encoding import CONTROL_RANK, TURN_RANK
from tokenmill.rows.chat.renderer import Renderer
from tokenmill.rows.chat.template import ChatTemplate
from tokenmill.rows.options import ExampleOptions
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.files import read_model_text
from tokenmill.tokenizers.state import Portable, derived


class ChatModel(Portable):
    """All that rendering needs to know of a model. Its copies in one process share their renderers' caches."""

    _NOT_IN_FINGERPRINT = ("names",)

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions) -> None:
        templates = _choose(tokenizer, options.chat_template)
        self.names, self.sources = list(templates), list(templates.values())
        self.variables: dict[str, Any] = {**tokenizer.named_tokens, **options.template_variables()}
        prints_date = any("strftime_now" in source for source in self.sources)
        self.date = date.fromisoformat(options.chat_date or date.today().isoformat()) if prints_date else date.min
        unknown = tokenizer.roles.get("unk_token")  # any text can give this one, unless it has a second role
        is_only_unknown = [role for role, token in tokenizer.roles.items() if token == unknown] == ["unk_token"]
        self.added = {
            t: special for t, special in tokenizer.added_tokens.items() if t != unknown or not is_only_unknown
        }
        self.loss_on = "last" if options.pair_column and options.loss_on == "assistant" else options.loss_on
        self.append_stop, self.guard = options.append_eos, not tokenizer.match_special_tokens

    @derived
    def renderer(self) -> Renderer:
        """Raises `ConfigError` for a template that cannot be used."""
        return self._renderer(0)

    @derived
    def tool_renderer(self) -> Renderer | str:
        """For chats with tools. If their template cannot be used, the reason, as the data may have no such chat."""
        try:
            return self._renderer(1) if len(self.sources) > 1 else self.renderer
        except ConfigError as error:
            return str(error)

    def _renderer(self, number: int) -> Renderer:
        now = datetime.combine(self.date, datetime.min.time())
        template = ChatTemplate(self.sources[number], self.names[number], self.variables, now)
        return Renderer(template, self.added, self.loss_on, self.append_stop, self.guard)

    def control_ranks(self) -> dict[str, int]:
        renderers = [renderer for renderer in (self.renderer, self.tool_renderer) if isinstance(renderer, Renderer)]
        ranks = {token: CONTROL_RANK for renderer in renderers for token in renderer.controls}
        return ranks | {token: TURN_RANK for renderer in renderers for token in renderer.turn_tokens}


def _choose(tokenizer: Tokenizer, wanted: str | None) -> Mapping[str, str]:
    """Each template's name for messages, and its source. As in transformers, `tool_use` serves chats with tools."""
    if wanted is not None and Path(wanted).suffix and os.path.isfile(wanted):
        own: Mapping[str, str] = {}  # which spares a request to the Hub
    else:
        own = tokenizer.chat_templates
    if wanted is None:
        if "default" not in own:
            has = f"has the chat templates {sorted(own)}, but no default one" if own else "has no chat template"
            raise ConfigError(f"{tokenizer.name} {has}: name one with chat_template (--chat-template FILE)")
        names = [name for name in ("default", "tool_use") if name in own]
    elif wanted in own:
        names = [wanted]
    elif os.path.isfile(wanted):
        return {wanted: read_model_text(Path(wanted), "a chat template").replace("\r\n", "\n")}
    else:
        raise ConfigError(
            f"chat_template {wanted!r:.80} is neither a file nor one of the templates of {tokenizer.name}, "
            f"which are {sorted(own)}{suggestion(wanted, list(own))}"
        )
    return {f"the chat template {name!r} of {tokenizer.name}": own[name] for name in names}
