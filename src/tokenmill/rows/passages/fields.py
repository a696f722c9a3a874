"""Which of a record's fields stay beside its passages."""

from collections.abc import Sequence

from tokenmill.errors import ConfigError


def beside_passages(names: Sequence[str], text_column: str) -> list[str]:
    """All but the text, which would take space by the square of its length. A field is never silently replaced."""
    kept = [name for name in names if name not in (text_column, text_column.partition(".")[0])]
    if clashes := [name for name in kept if name in ("text", "start", "end")]:
        raise ConfigError(
            f"passages have their own {clashes[0]!r}, which would replace the input's: "
            "rename that, or name the others with keep"
        )
    return kept
