"""What a job's options mean for work that is already done."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import msgspec

from tokenmill.errors import ConfigError
from tokenmill.job import Job
from tokenmill.options import Options
from tokenmill.output.metadata import digest
from tokenmill.storage.files import absolute
from tokenmill.storage.options import redact

_NOT_RECORDED = {"storage_option", "drop_missing_inputs", *(field.name for field in fields(Job))}
# These name files or models, whose content is compared in their place.
_BY_CONTENT = {"tokenizer", "revision", "tokenizer_kind", "tokenizer_option", "vocab", "extra_columns"}
_BY_CONTENT |= {"steps", "chat_template", "chat_variable", "chat_date"}
# These decide whether a record is rejected, but never what a good one becomes.
_LIMITS = {"on_error", "max_record_size", "max_json_depth", "max_expansion", "engine", "keep_type"}
_NO_EFFECT = {"max_rejected"}
# The defaults of release 0.2, which its plans leave out. What these values change shows in the content or the job.
_FIRST_DEFAULTS = {"shard_size": "256MB", "padding_side": "right", "truncation_side": "right"}


class Settings(msgspec.Struct, frozen=True):
    """`options` leaves out those at their defaults, so that an option new in a later release changes nothing."""

    options: dict[str, Any]
    content: str
    """A digest of the tokenizers and vocabularies, as the options set them up."""
    steps: str = ""
    """A digest of the code of the user's steps."""

    @classmethod
    def of(cls, config: Options, content: str, steps: str = "", split: str | None = None) -> "Settings":
        defaults = {
            field.name: (field.default, _FIRST_DEFAULTS.get(field.name, field.default)) for field in fields(config)
        }
        options = {
            name: value
            for name, value in recorded_options(config).items()
            if getattr(config, name) not in defaults[name]
        }
        return cls(options | ({"split_name": split} if split else {}), content, steps)

    @property
    def identity(self) -> str:
        return digest(self._without(_BY_CONTENT | _LIMITS | _NO_EFFECT), self.content, *filter(None, [self.steps]))

    @property
    def limits(self) -> str:
        own = [{name: source.get(name) for name in _LIMITS} for source in self.options.get("sources", ())]
        return digest({name: self.options.get(name) for name in (*_LIMITS, "tokenizer_option")}, *own)

    def changes_from(self, earlier: "Settings") -> str:
        now, before = (side._without(_LIMITS | _NO_EFFECT) for side in (self, earlier))
        changes = [
            f"--{name.replace('_', '-')} was {_shown(before, name)} and is now {_shown(now, name)}"
            for name in sorted({*now, *before})
            if now.get(name) != before.get(name)
        ]
        changes += ["the code of a step has changed"] * (self.steps != earlier.steps and not changes)
        return "; ".join(changes) or "the content of the tokenizer or the vocabulary has changed"

    def _without(self, names: set[str]) -> dict[str, Any]:
        options = {name: value for name, value in self.options.items() if name not in names}
        if "sources" in options:  # their files are compared one by one, as the job's own are
            options["sources"] = [Settings(source, "")._without({"inputs", *names}) for source in options["sources"]]
        # Any other declared type shows in the schema, but this one rewrites the values of a column of strings.
        as_json = [entry for entry in self.options.get("keep_type", ()) if entry.endswith("=json")]
        return options | ({"keep_type": as_json} if as_json else {})


def recorded_options(config: Options) -> dict[str, Any]:
    """The options that bear on the output, as JSON values and without credentials."""
    values = {field.name: getattr(config, field.name) for field in fields(config) if field.name not in _NOT_RECORDED}
    values["sources"] = [_differences(source, config) for source in values.get("sources", ())]
    values = {name: value for name, value in values.items() if name != "sources" or value}
    try:
        plain: dict[str, Any] = _redacted(msgspec.json.decode(msgspec.json.encode(values, enc_hook=_describe)))
    except UnicodeEncodeError as error:
        raise ConfigError(f"the option value {error.object!a} is not text in this locale; set PYTHONUTF8=1") from None
    return plain


def _differences(source: Options, job: Options) -> dict[str, Any]:
    own = {field.name: getattr(source, field.name) for field in fields(source) if field.name != "storage_option"}
    own["inputs"] = [absolute(name) for name in own["inputs"]]
    return {name: value for name, value in own.items() if value != getattr(job, name, None)}


def _describe(value: object) -> object:
    if isinstance(value, str | Mapping):
        return str.__str__(value) if isinstance(value, str) else dict(value)
    return getattr(value, "name", None) or getattr(value, "__qualname__", type(value).__name__)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _shown(options: Mapping[str, Any], name: str) -> str:
    return msgspec.json.encode(options[name]).decode() if name in options else "the default"
