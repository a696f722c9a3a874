"""The tokens that a model expects around its input, such as `[CLS]` and `[SEP]`."""

from typing import NamedTuple


class Marker(NamedTuple):
    id: int
    token: str
    type_id: int = 0


class Template(NamedTuple):
    """`before`, the first text, then for a pair `between` and the second text, then `after`."""

    before: tuple[Marker, ...] = ()
    between: tuple[Marker, ...] = ()
    after: tuple[Marker, ...] = ()
    type_ids: tuple[int, ...] = (0,)  # of each text's own tokens


class Markers(NamedTuple):
    single: Template = Template()
    pair: Template | None = Template(type_ids=(0, 1))  # None if the model's template does not fit a Template

    def all(self) -> list[Marker]:
        return [marker for template in self if template for part in template[:3] for marker in part]


def bert_markers(cls: Marker, sep: Marker) -> Markers:
    return Markers(Template((cls,), (), (sep,)), Template((cls,), (sep,), (sep._replace(type_id=1),), (0, 1)))
