"""What a passage may hold."""

from dataclasses import dataclass

from tokenmill.errors import ConfigError
from tokenmill.options import check_number


@dataclass(frozen=True)
class Rules:
    """How texts are cut. Raises `ConfigError` if a passage would have no room for text.

    Args:
        max_tokens: The most tokens in a passage, with its markers and prefix.
        markers: How many tokens the model adds to a text.
        overlap: The most tokens that a passage repeats of the one before.
        markdown: Whether headings start a passage, and fenced code stays whole.
        fill: Whether a passage runs to the last sentence or line that fits.
        prefix: Text that is encoded in front of each passage.
        prefix_tokens: About how many tokens that adds.
    """

    max_tokens: int
    markers: int = 0
    overlap: int = 0
    markdown: bool = False
    fill: bool = False
    prefix: str = ""
    prefix_tokens: int = 0

    def __post_init__(self) -> None:
        check_number("max_tokens", self.max_tokens, 1, 2**30)
        check_number("overlap", self.overlap, 0)
        taken = {"markers": self.markers, "prefix": self.prefix_tokens, "overlap": self.overlap}
        if self.max_tokens <= sum(taken.values()):
            named = " and ".join(f"the {name} ({count})" for name, count in taken.items() if count)
            raise ConfigError(
                f"max_tokens {self.max_tokens} leaves no room for text beside {named}; "
                f"it must be at least {sum(taken.values()) + 1}"
            )

    @property
    def room(self) -> int:
        """The tokens that are left for the text."""
        return self.max_tokens - self.markers - self.prefix_tokens
