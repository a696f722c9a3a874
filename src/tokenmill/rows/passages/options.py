"""The options that ask for passages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.errors import ConfigError
from tokenmill.options import check_number, option
from tokenmill.rows.options_base import KindOptions

if TYPE_CHECKING:
    from tokenmill.rows.kind import RowKind

PASSAGE_OPTIONS = frozenset({"max_tokens", "markdown", "fill", "ids", "overlap", "prefix"}).union(
    ("add_special_tokens", "prepend_bos", "append_eos", "bos_token", "eos_token")
)
"""The example options that apply to passages."""


@dataclass(frozen=True, kw_only=True)
class PassageOptions(KindOptions):
    """Passages for retrieval (chunking)"""

    max_tokens: int | None = option(
        None, "cut each text into passages of at most N tokens, markers included", metavar="N"
    )
    markdown: bool = option(False, "start a passage at each Markdown heading, and keep fenced code whole")
    fill: bool = option(False, "end a passage at the last sentence or line that fits, even past a blank line")
    ids: bool = option(False, "add each passage's input_ids")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_tokens is not None:
            check_number("max_tokens", self.max_tokens, 1, 2**30)
        for name in ("markdown", "fill", "ids"):
            if getattr(self, name) and self.max_tokens is None:
                raise ConfigError(f"{name} is for passages, which need max_tokens (--max-tokens)")

    def row_kind(self) -> "type[RowKind] | None":
        if self.max_tokens is None:
            return super().row_kind()
        from tokenmill.rows.passages.kind import PassageRows

        return PassageRows
