"""What the small files beside a model say: tokenizer_config.json, and the older files that it replaced."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from tokenmill.errors import ModelError
from tokenmill.tokenizers.conventions import Conventions, Side, template_files, templates_by_name
from tokenmill.tokenizers.files import Folder, HubFolder, read_json_object
from tokenmill.tokenizers.folders.classes import CLASSES, GENERIC, TokenizerClass, class_name

T = TypeVar("T")
_ROLES_IN_ORDER = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


class AddedToken(msgspec.Struct, frozen=True):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None  # None: unless it is special
    special: bool = False

    def entry(self, index: int) -> dict[str, Any]:
        """As `added_tokens` in a tokenizer.json lists it."""
        normalized = not self.special if self.normalized is None else self.normalized
        return {"id": index, **msgspec.structs.asdict(self), "normalized": normalized}


class Settings(NamedTuple):
    name: str  # of the folder
    values: Mapping[str, Any]
    described_as: str | None  # the setting that names the tokenizer's class, for messages
    class_name: str | None

    @classmethod
    def read(cls, folder: Folder) -> "Settings":
        def read(filename: str) -> dict[str, Any]:
            path = folder.find_optional(filename)
            return {} if path is None else read_json_object(path)

        values, model = read("tokenizer_config.json"), read("config.json")
        if "added_tokens_decoder" not in values:
            values |= read("special_tokens_map.json")
            values["added_tokens.json"] = read("added_tokens.json")
        declared, model_type = values.get("tokenizer_class") or model.get("tokenizer_class"), model.get("model_type")
        declared, model_type = declared and str(declared), model_type and str(model_type)
        described_as = f"tokenizer_class {declared}" if declared else model_type and f"model_type {model_type}"
        return cls(folder.name, values, described_as or None, class_name(declared or None, model_type))

    @property
    def is_empty(self) -> bool:
        return self.described_as is None and not any(self.values.values())

    @property
    def tokenizer_class(self) -> TokenizerClass:
        return CLASSES.get(self.class_name or GENERIC, CLASSES[GENERIC])

    def get(self, key: str, kind: Any, default: T) -> T:
        """A setting, checked to be of a type. A null counts as absent."""
        try:
            return default if self.values.get(key) is None else msgspec.convert(self.values[key], kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise ModelError(f"the tokenizer setting {key} in {self.name} is not valid: {error}") from None

    def with_defaults(self, **defaults: object) -> "Settings":
        return self._replace(values={**defaults, **self.values})

    def named_tokens(self) -> dict[str, AddedToken]:
        """`bos_token` and the like, in the order in which transformers gives new ones their ids."""
        settings = self.with_defaults(**self.tokenizer_class.tokens)
        own = [key for key, value in self.values.items() if key.endswith("_token") and isinstance(value, str | dict)]
        named = {key: settings.get(key, str | AddedToken, "") for key in (*_ROLES_IN_ORDER, *own)}
        if isinstance(self.values.get("extra_special_tokens"), dict):
            named |= self.get("extra_special_tokens", dict[str, str | AddedToken], {})
        return {key: _special(token) for key, token in named.items() if token}

    def suggested_tokens(self) -> set[str]:
        """The named tokens that come from the class alone, and are not markers."""
        markers = self.tokenizer_class.frame or [role for role in _ROLES_IN_ORDER if self.values.get(f"add_{role}")]
        stated = {token.content for role, token in self.named_tokens().items() if role in (*self.values, *markers)}
        stated |= {token.content for token in self.unnamed_special_tokens()}
        return set(self.tokenizer_class.tokens.values()) - stated

    def unnamed_special_tokens(self) -> list[AddedToken]:
        newer = self.values.get("extra_special_tokens")
        key = "extra_special_tokens" if newer and isinstance(newer, list) else "additional_special_tokens"
        return list(map(_special, self.get(key, list[str | AddedToken], list[str | AddedToken]())))

    def listed_tokens(self) -> dict[int, AddedToken]:
        """The added tokens of tokenizer_config.json, whose flags overrule those in tokenizer.json."""
        return self.get("added_tokens_decoder", dict[int, AddedToken], dict[int, AddedToken]())

    def numbered_tokens(self) -> dict[int, AddedToken]:
        """All added tokens whose ids the folder states, lowest first."""
        special = {token.content for token in self.named_tokens().values()}
        tokens = self.listed_tokens()
        if older := self.get("added_tokens.json", dict[str, int], dict[str, int]()):
            special |= {token.content for token in self.unnamed_special_tokens()}
            tokens = {index: AddedToken(content) for content, index in older.items()}
        return {at: _special(token) if token.content in special else token for at, token in sorted(tokens.items())}

    def conventions(self, folder: Folder) -> Conventions:
        templates = templates_by_name(self.values.get("chat_template"), self.name)
        is_remote = isinstance(folder, HubFolder)
        padding_side: Side = self.get("padding_side", Side, self.tokenizer_class.padding_side)
        truncation_side: Side = self.get("truncation_side", Side, "right")
        return Conventions(
            templates if is_remote else template_files(folder) or templates,
            None if self.is_empty else {key: token.content for key, token in self.named_tokens().items()},
            padding_side,
            truncation_side,
            folder if is_remote else None,
        )


def _special(token: str | AddedToken) -> AddedToken:
    return msgspec.structs.replace(AddedToken(token) if isinstance(token, str) else token, special=True)
