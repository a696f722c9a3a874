"""Tell the text's own tokens from markers, padding and overlap, in rows that `Tokenize` gave with token strings."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.lists import is_list, list_items, nest, numbers, present, splits_of, to_arrow, to_lists
from tokenmill.errors import InputError
from tokenmill.rows.columns import TOKEN_KINDS, TokenKind
from tokenmill.tokenizers.columns import as_array
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.tokenizers.terms import find_terms
from tokenmill.vocab.terms import PLAIN, Terms

Markers = set[tuple[int, str]]
"""Each marker's `TokenKind` and string."""

_KEY, _TERMS_KEY = b"tokenmill.markers", b"tokenmill.terms"


def flat_kinds(rows: pa.RecordBatch | pa.Table) -> np.ndarray | None:
    """The kind of each token in turn, or None if the rows do not say, since all are text."""
    if TOKEN_KINDS not in rows.schema.names:
        return None
    tokens, kinds = as_array(rows["tokens"]), as_array(rows[TOKEN_KINDS])
    while is_list(tokens.type):
        (bounds, tokens), (others, kinds) = list_items(tokens), list_items(kinds)
        if not np.array_equal(bounds, others):
            raise InputError(f"'tokens' and {TOKEN_KINDS!r} differ in length; change both, or drop {TOKEN_KINDS!r}")
    return numbers(kinds)


def text_tokens(tokens: pa.Array, kinds: np.ndarray, markers: Markers) -> pa.Array:
    """Lists of tokens with only the text's own left, each once. The markers among them are added to `markers`."""
    bounds, items = list_items(tokens)
    if is_list(items.type):
        return to_lists(bounds, text_tokens(items, kinds, markers), present(tokens))
    for kind in range(TokenKind.PADDING, max(TokenKind) + 1):
        markers.update((kind, token) for token in pc.unique(_where(items, kinds == kind)).to_pylist())
    is_text = kinds == TokenKind.TEXT
    return to_lists(splits_of(is_text)[bounds], _where(items, is_text), present(tokens))


def id_lists(tokens: pa.Array, kinds: np.ndarray | None, lookup: Lookup) -> pa.Array:
    """The ids of each list of tokens: one for each token, or for each n-gram if the vocabulary holds those."""
    bounds, items = list_items(tokens)
    if is_list(items.type):
        return nest(bounds, id_lists(items, kinds, lookup), present(tokens))
    if items.null_count or items.type not in (pa.string(), pa.large_string()):
        raise InputError(f"'tokens' must hold lists of strings without nulls, not of {items.type}")
    if (terms := lookup.vocab.terms).longest == 1:
        return nest(bounds, to_arrow(_ids_of(items, kinds, lookup)), present(tokens))
    if kinds is not None and (kinds >= TokenKind.PADDING).any():
        raise InputError("n-grams cannot be made of rows with markers or padding; give the vocab to Tokenize instead")
    found = find_terms(items, bounds, terms)
    return nest(found.row_splits, to_arrow(lookup.ids(found.strings)), present(tokens))


def _ids_of(tokens: pa.Array, kinds: np.ndarray | None, lookup: Lookup) -> np.ndarray:
    """A marker gets its own id, which text that spells it does not."""
    text = tokens if kinds is None else _where(tokens, kinds < TokenKind.PADDING)
    if lookup.vocab.terms != PLAIN:
        text = find_terms(text, np.array([0, len(text)]), lookup.vocab.terms).strings
    if kinds is None:
        return lookup.ids(text)
    is_marker, ids = kinds >= TokenKind.PADDING, np.empty(len(tokens), np.int32)
    ids[~is_marker] = lookup.ids(text)
    markers = _where(tokens, is_marker).dictionary_encode()
    known = lookup.vocab.token_to_idx
    if missing := [token for token in markers.dictionary.to_pylist() if token not in known]:
        raise InputError(f"the vocabulary lacks the marker {missing[0]!r}; add it with special_token or reserved_token")
    ids[is_marker] = np.array([known[token] for token in markers.dictionary.to_pylist()])[numbers(markers.indices)]
    return ids


def with_notes(counts: pa.RecordBatch, markers: Markers, terms: Terms) -> pa.RecordBatch:
    """Markers are not counted, but `BuildVocab` must hear of them, and of how the terms were made."""
    notes = {_KEY: json.dumps(sorted(markers))} if markers else {}
    notes |= {} if terms == PLAIN else {_TERMS_KEY: json.dumps(terms)}
    return counts.replace_schema_metadata(notes) if notes else counts


def terms_of(counts: pa.RecordBatch | pa.Table) -> Terms:
    return Terms(*json.loads((counts.schema.metadata or {}).get(_TERMS_KEY, "[]")))


def markers_of(counts: pa.RecordBatch | pa.Table) -> Markers:
    return set(map(tuple, json.loads((counts.schema.metadata or {}).get(_KEY, "[]"))))


def _where(items: pa.Array, chosen: np.ndarray) -> pa.Array:
    return items.take(to_arrow(np.flatnonzero(chosen)))
