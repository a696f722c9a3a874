"""How a model expects its tokenizer to be used: chat templates, named tokens, and the sides to pad and cut."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tokenmill.errors import ModelError
from tokenmill.tokenizers.files import Folder, read_model_text

Side = Literal["left", "right"]
_NAMED_TEMPLATES = "additional_chat_templates"


class Conventions(NamedTuple):
    """None of these changes the ids of a text, so none is part of a tokenizer's fingerprint."""

    chat_templates: Mapping[str, str] = {}
    named_tokens: Mapping[str, str] | None = None
    padding_side: Side = "right"
    truncation_side: Side = "right"
    # A Hub repository, whose template files are worth a request only if a template is wanted.
    template_folder: Folder | None = None


def templates_by_name(value: Any, source: str) -> dict[str, str]:
    """The `chat_template` setting, which is one template, a list of `{name, template}` or a mapping."""
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        value = {str(entry.get("name")): entry.get("template") for entry in value}
    templates = value if isinstance(value, dict) else {} if value is None else {"default": value}
    if not all(isinstance(template, str) for template in templates.values()):
        raise ModelError(f"the chat_template of {source} must be text, or a list of objects with name and template")
    return templates


def template_files(folder: Folder) -> dict[str, str]:
    """The templates that have files of their own. If there are any, they replace the `chat_template` setting."""
    files = {"default": "chat_template.jinja"}
    for name in folder.names_in(_NAMED_TEMPLATES):
        if name.endswith(".jinja"):
            files[name.removesuffix(".jinja")] = f"{_NAMED_TEMPLATES}/{name}"
    return {
        name: read_model_text(path, "a chat template").replace("\r\n", "\n")
        for name, file in files.items()
        if (path := folder.find_optional(file))
    }
