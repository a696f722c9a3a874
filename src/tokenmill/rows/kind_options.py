"""The options of the kinds of row that are built on the plain one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.options import option
from tokenmill.rows.options_base import KindOptions

if TYPE_CHECKING:
    from tokenmill.rows.kind import RowKind


@dataclass(frozen=True, kw_only=True)
class IdsOptions(KindOptions):
    """Ids as input"""

    ids_column: str | None = option(None, "take ids from this column, and tokenize nothing", metavar="COLUMN")
    token_columns: tuple[str, ...] = option(
        (), "a column to carry that has an item for each of those ids, such as labels", metavar="COLUMN"
    )

    def row_kind(self) -> "type[RowKind] | None":
        if self.ids_column is None:
            return super().row_kind()
        from tokenmill.rows.ids import IdRows

        return IdRows
