"""What a job needs of a tokenizer.json beside the engine. It is kept on disk, which spares parsing a large file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenmill.tokenizers.huggingface import config as hf_config
from tokenmill.tokenizers.huggingface.config import Config
from tokenmill.tokenizers.huggingface.library import first_charsmap
from tokenmill.tokenizers.huggingface.trimming import Trim, read_trim
from tokenmill.tokenizers.markers import Markers
from tokenmill.vocab.vocab import check_highest_id


class Outline(NamedTuple):
    markers: Markers
    max_id: int
    roles: dict[str, str]
    special_tokens: list[str]
    special_ids: dict[str, int]
    spelled_by_text: list[int]
    trim: Trim | None
    revision: int
    """1 for a model to which version 0.2.0 gave offsets that lost a character, and otherwise 0."""


def read_outline(
    saved: Config, ids: dict[str, int], matched: Sequence[Config], named_roles: Mapping[str, str]
) -> Outline:
    """`matched` are the added tokens that a text can match."""
    markers = hf_config.read_markers(saved.get("post_processor"))
    highest = max([*ids.values(), *(marker.id for marker in markers.all())])
    check_highest_id(highest, len(ids))
    roles = {**hf_config.roles_in_tokenizer(saved, markers), **named_roles}
    roles = {role: token for role, token in roles.items() if token in ids}
    special = hf_config.special_tokens(saved, markers)
    special_ids = {token: ids[token] for token in special if token in ids}
    by_text = _spelled_by_text(saved, ids, matched)
    trim = read_trim(saved, matched, ids, by_text)
    corrected = bool(trim and trim.real) or _takes_deleted_characters(saved, matched)
    return Outline(markers, highest, roles, special, special_ids, by_text, trim, int(corrected))


def _spelled_by_text(saved: Config, ids: Mapping[str, int], matched: Sequence[Config]) -> list[int]:
    """Unigram's unknown piece, and added tokens whose match can differ from their spelling."""
    normalize = hf_config.normalize_with(list(hf_config.steps(saved.get("normalizer"))))
    found = [
        ids[content]
        for token in matched
        if (content := token["content"])
        if token["lstrip"] or token["rstrip"] or (token["normalized"] and normalize(content) != content)
    ]
    unknown = saved["model"].get("unk_id")
    return found if unknown is None else [*found, unknown]


def _takes_deleted_characters(saved: Config, matched: Sequence[Config]) -> bool:
    """Whether an added token can start with a character that the normalizer would have deleted."""
    charsmap = first_charsmap(saved)
    return charsmap is not None and any(
        token["lstrip"] or not charsmap(token["content"][0]) for token in matched if not token["normalized"]
    )
