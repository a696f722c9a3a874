"""SentencePiece `.model` files: Unigram and BPE."""

from typing import Any

import numpy as np
import sentencepiece

from tokenmill.arrays.batch import CODE_POINTS, Texts
from tokenmill.engine import characters
from tokenmill.engine.build import require
from tokenmill.engine.core import Recipe
from tokenmill.engine.models.bpe import BPE, build_alphabet
from tokenmill.engine.models.merges import Merges, build_merges
from tokenmill.engine.models.running_score import UNSETTLED, RunningUnigram
from tokenmill.engine.models.unigram import build_unigram
from tokenmill.engine.normalize import ALWAYS, KEEP_ALL, KEEP_FIRST, NEVER, Normalization, Spacing, build_map
from tokenmill.engine.subwords import TILING, Subwords, whole_spans
from tokenmill.engine.trie import ROOT
from tokenmill.tokenizers import space_marked
from tokenmill.tokenizers.huggingface.models import byte_fallback
from tokenmill.tokenizers.space_marked import MARKER

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)


def recipe(proto: Any) -> Recipe:
    """`proto` is a parsed `ModelProto`."""
    trainer, spec = proto.trainer_spec, proto.normalizer_spec
    by_type: dict[int, dict[str, int]] = {kind: {} for kind in range(_NORMAL, _BYTE + 1)}
    for id_, piece in enumerate(proto.pieces):
        by_type[piece.type][piece.piece] = id_
    require(
        trainer.model_type in (trainer.UNIGRAM, trainer.BPE) and len(proto.pieces) < UNSETTLED,
        "a SentencePiece model that is neither Unigram nor BPE",
    )
    require(
        spec.escape_whitespaces and not trainer.treat_whitespace_as_suffix and not by_type[_UNUSED],
        "unused pieces, or spaces marked in another way",
    )
    require(
        MARKER in by_type[_NORMAL] and all(len(piece) > 1 for piece in by_type[_CONTROL] | by_type[_UNKNOWN]),
        "a vocabulary without ▁, or a control symbol of one character",
    )
    replacements = _replacements(proto, by_type[_USER_DEFINED])
    joining = np.zeros(CODE_POINTS, np.bool_)
    joining[characters.code_points("".join(source[1:] for source in replacements))] = True
    normal, frozen = (space_marked.with_plain_spaces(by_type[kind]) for kind in (_NORMAL, _USER_DEFINED))
    scores = np.array([piece.score for piece in proto.pieces], np.float32)
    byte_ids = byte_fallback(by_type[_BYTE]) if trainer.byte_fallback else []
    (unknown,) = by_type[_UNKNOWN].values()
    model: BPE | RunningUnigram
    if trainer.model_type == trainer.BPE:
        alphabet = build_alphabet(normal, byte_ids=byte_ids, unknown=unknown, fuse_unknown=True, frozen=frozen)
        model = BPE(alphabet, _merges(normal, frozen, scores))
    else:
        model = _unigram(normal, frozen, scores, scores[list(by_type[_NORMAL].values())].min(), unknown, byte_ids)
    # Unknown characters in a row are one token, which Unigram's last pass sees to.
    inside_words = bool(byte_ids) or isinstance(model, RunningUnigram)
    rules = space_marked.cut_rules(replacements, joining, normal | frozen, inside_words=inside_words)
    collapses = spec.remove_extra_whitespaces
    spacing = Spacing(
        ALWAYS if spec.add_dummy_prefix else NEVER, NEVER, KEEP_FIRST if collapses else KEEP_ALL, collapses
    )
    mapping = build_map(Normalization.plain(replacements))
    return Recipe(
        rules,
        Subwords(mapping, spacing, whole_spans, model, TILING),
        word_openers=np.array([piece.piece.startswith(MARKER) for piece in proto.pieces], np.int32),
        finish=model.finish if isinstance(model, RunningUnigram) else None,
        unknown_spelling=mapping,
    )


def _replacements(proto: Any, user_defined: dict[str, int]) -> dict[str, str]:
    rules: dict[str, str] = {}
    if proto.normalizer_spec.precompiled_charsmap:
        rules = dict(sentencepiece.SentencePieceNormalizer(model_proto=proto.SerializeToString()).decompile())
    # The normaliser passes a user's symbol whole, which shows only if it would change there, or has a marker.
    changing = {source[0] for source in rules if len(source) == 1}
    require(
        not any(changing.intersection(symbol) or " " in symbol for symbol in user_defined),
        "a user-defined symbol that normalisation would change",
    )
    require(
        not {symbol[-1] for symbol in user_defined} & {source[0] for source in rules},
        "a user-defined symbol that normalisation would change",
    )
    rules |= {symbol: symbol for symbol in user_defined if MARKER in symbol}
    require(
        " " not in rules and not any(len(source) > 1 and source[1].isascii() for source in rules),
        "a normalisation rule for a space, or one with ASCII in second place",
    )
    require(not any("  " in target for target in rules.values()), "a normalisation rule that makes two spaces")
    return space_marked.with_hard_markers(rules)


def _merges(normal: dict[str, int], frozen: dict[str, int], scores: Any) -> Merges:
    """Any two neighbours merge if together they are a piece, the highest score first."""
    require(
        all(character in normal or character in frozen for character in set("".join(normal))),
        "a piece with a character that is not a piece itself",
    )
    rules = [
        (normal[piece[:cut]], normal[piece[cut:]], id_)
        for piece, id_ in normal.items()
        for cut in range(1, len(piece))
        if piece[:cut] in normal and piece[cut:] in normal
    ]
    left, right, result = np.array(rules, np.int64).reshape(-1, 3).T
    return build_merges(left, right, result, np.unique(-scores[result], return_inverse=True)[1])


def _unigram(
    normal: dict[str, int], frozen: dict[str, int], scores: Any, lowest: float, unknown: int, byte_ids: list[int]
) -> RunningUnigram:
    pieces = normal | frozen
    # The normaliser's offsets treat a longer one as one character.
    require(all(len(piece) == 1 for piece in frozen), "a user-defined symbol of several characters in Unigram")
    require(
        not any(" " in piece[1:] for piece in pieces) and scores.max() <= 0,
        "a Unigram piece that crosses a space, or a score above zero",
    )
    spelled = [""] * len(scores)
    for piece, id_ in pieces.items():
        spelled[id_] = piece
    for piece, id_ in frozen.items():
        scores[id_] = 0.1 * (len(piece.replace(" ", MARKER).encode()) - 1)
    model = build_unigram(pieces, scores, lowest, unknown)
    margin = -float(model.scores[ROOT]) * (max(map(len, pieces)) + 1)
    return RunningUnigram(model, scores, Texts.from_strings(spelled), np.array(byte_ids, np.int32), margin)
