"""The errors a user can act on. The command line prints them without a traceback."""


class TokenmillError(Exception):
    """A failure whose message names the place and the cause. It must pickle, to cross from a worker."""


class ConfigError(TokenmillError, ValueError):
    """Options that are unknown, out of range or cannot work together."""


class ModelError(TokenmillError, ValueError):
    """A tokenizer or vocabulary that cannot be found or loaded."""


class InputError(TokenmillError, ValueError):
    """An input file or record that cannot be read or tokenized."""


class OutputError(TokenmillError):
    """An output that cannot be written, or does not match its manifest."""


class RowError(InputError):
    """One row of a batch cannot be tokenized. Whoever knows where the batch came from can name the record."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason

    def __str__(self) -> str:
        return f"row {self.row}: {self.reason}"
