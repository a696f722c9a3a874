"""What a job's options mean for work that is already done."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import msgspec

from tokenmill.errors import ConfigError
from tokenmill.job import Job
from tokenmill.options import Options
from tokenmill.output.metadata import digest
from tokenmill.storage.options import redact

_NOT_RECORDED = {"storage_option", *(field.name for field in fields(Job))}
# These name files or models, whose content is compared in their place.
_BY_CONTENT = {"tokenizer", "revision", "tokenizer_kind", "tokenizer_option", "vocab", "extra_columns"}
# These decide whether a record is rejected, but never what a good one becomes.
_LIMITS = {"on_error", "max_record_size", "max_json_depth", "max_expansion", "engine", "keep_type"}
_NO_EFFECT = {"max_rejected"}


class Settings(msgspec.Struct, frozen=True):
    """`options` leaves out those at their defaults, so that an option new in a later release changes nothing."""

    options: dict[str, Any]
    content: str
    """A digest of the tokenizers and vocabularies, as the options set them up."""

    @classmethod
    def of(cls, config: Options, content: str) -> "Settings":
        defaults = {field.name: field.default for field in fields(config)}
        options = recorded_options(config)
        return cls({name: value for name, value in options.items() if getattr(config, name) != defaults[name]}, content)

    @property
    def identity(self) -> str:
        return digest(self._without(_BY_CONTENT | _LIMITS | _NO_EFFECT), self.content)

    @property
    def limits(self) -> str:
        return digest({name: self.options.get(name) for name in (*_LIMITS, "tokenizer_option")})

    def changes_from(self, earlier: "Settings") -> str:
        now, before = (side._without(_LIMITS | _NO_EFFECT) for side in (self, earlier))
        changes = [
            f"--{name.replace('_', '-')} was {_shown(before, name)} and is now {_shown(now, name)}"
            for name in sorted({*now, *before})
            if now.get(name) != before.get(name)
        ]
        return "; ".join(changes) or "the content of the tokenizer or the vocabulary has changed"

    def _without(self, names: set[str]) -> dict[str, Any]:
        options = {name: value for name, value in self.options.items() if name not in names}
        # Any other declared type shows in the schema, but this one rewrites the values of a column of strings.
        as_json = [entry for entry in self.options.get("keep_type", ()) if entry.endswith("=json")]
        return options | ({"keep_type": as_json} if as_json else {})


def recorded_options(config: Options) -> dict[str, Any]:
    """The options that bear on the output, as JSON values and without credentials."""
    values = {field.name: getattr(config, field.name) for field in fields(config) if field.name not in _NOT_RECORDED}
    try:
        plain: dict[str, Any] = _redacted(msgspec.json.decode(msgspec.json.encode(values, enc_hook=_describe)))
    except UnicodeEncodeError as error:
        raise ConfigError(f"the option value {error.object!a} is not text in this locale; set PYTHONUTF8=1") from None
    return plain


def _describe(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else getattr(value, "name", None) or type(value).__name__


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _shown(options: Mapping[str, Any], name: str) -> str:
    return msgspec.json.encode(options[name]).decode() if name in options else "the default"
