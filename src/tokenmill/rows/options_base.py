"""The base class of the option groups that choose a kind of row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.options import Options

if TYPE_CHECKING:
    from tokenmill.rows.kind import RowKind


@dataclass(frozen=True, kw_only=True)
class KindOptions(Options):
    """The options of one kind of row. `ExampleOptions` inherits from each such group."""

    def row_kind(self) -> "type[RowKind] | None":
        """The kind that these options ask for. A group whose options are not set returns `super().row_kind()`.

        Import the kind inside this method, so that `--help` loads neither Arrow nor NumPy.
        """
        return None
