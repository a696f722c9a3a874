"""The options that choose a job's tokenizer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenmill.errors import ConfigError
from tokenmill.options import Options, option

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import Tokenizer


@dataclass(frozen=True, kw_only=True)
class TokenizerOptions(Options):
    """Tokenizer."""

    tokenizer: str = option(
        "", "a Hugging Face Hub name, a model file or folder, or a name such as jieba or moses:en", metavar="SPEC"
    )
    revision: str | None = option(None, "the branch, tag or commit of a Hub tokenizer", metavar="REV")
    tokenizer_kind: str | None = option(None, "the kind of model, where its file does not settle it", metavar="KIND")
    tokenizer_option: tuple[str, ...] = option(
        (), "an option of the tokenizer, such as lowercase=true", metavar="KEY=VALUE"
    )
    match_special_tokens: bool = option(False, "turn text that spells a special token into that token")
    engine: bool = option(True, "use the compiled engine; without it the reference library does the work")
    sampling_seed: int | None = option(None, "make a tokenizer's sampling or dropout repeatable", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.tokenizer_option, Mapping):
            pairs = tuple(f"{key}={json.dumps(value, default=str)}" for key, value in self.tokenizer_option.items())
            object.__setattr__(self, "tokenizer_option", pairs)
        for pair in self.tokenizer_option:
            if "=" not in pair:
                raise ConfigError(f"a tokenizer option is written KEY=VALUE, such as lowercase=true, not {pair!r}")


def make_tokenizer(options: TokenizerOptions) -> "Tokenizer":
    from tokenmill.tokenizers.loading import load

    if not options.tokenizer:
        raise ConfigError("no tokenizer is named: give --tokenizer a Hub name, a model file or a name such as jieba")
    arguments = {
        key.replace("-", "_"): _value(text) for key, _, text in (p.partition("=") for p in options.tokenizer_option)
    }
    # Only what differs from the default is passed on, so a user's own tokenizer need not take these.
    if options.match_special_tokens:
        arguments["match_special_tokens"] = True
    if not options.engine:
        arguments["engine"] = False
    if options.sampling_seed is not None:
        arguments["seed"] = options.sampling_seed
    arguments = {"revision": options.revision, "kind": options.tokenizer_kind, **arguments}
    return load(options.tokenizer, **arguments)


def _value(text: str) -> Any:
    """JSON where the text is JSON, and otherwise the text itself."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
    except ValueError:
        return text
