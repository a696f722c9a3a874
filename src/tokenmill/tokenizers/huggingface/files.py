"""Hugging Face's three older formats. Each is turned into the equal tokenizer.json."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import msgspec

from tokenmill.errors import ConfigError, ModelError
from tokenmill.tokenizers.base import Common, check_probability
from tokenmill.tokenizers.files import FilePath
from tokenmill.tokenizers.huggingface.config import Config, byte_level, special_entries
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer
from tokenmill.tokenizers.merging import read_merges
from tokenmill.vocab.vocab import Vocab, VocabSource, load_vocab


class _Converted(HuggingFaceTokenizer):
    def _convert(self, config: Config, source: object, roles: Mapping[str, str], common: Common) -> None:
        self._open(msgspec.json.encode(config), str(source), roles, common)


class HuggingFaceBPETokenizer(_Converted):
    """Character BPE with a word-end suffix, as the library's `CharBPETokenizer`."""

    def __init__(
        self,
        merges_file: FilePath,
        vocab_file: VocabSource | None = None,
        unk_token: str = "<unk>",
        suffix: str = "</w>",
        dropout: float | None = None,
        lowercase: bool = False,
        *,
        vocab: VocabSource | None = None,
        **common: Unpack[Common],
    ) -> None:
        self.suffix, self.dropout, self.lowercase = suffix, dropout, lowercase
        tokens = _either(vocab_file, vocab, unk_token=unk_token)
        if not tokens.has_unk:
            tokens = Vocab(tokens.all_tokens, None, None, unk_token=unk_token, **tokens.roles)
        model = bpe_model(merges_file, tokens, dropout)
        config = {
            "added_tokens": special_entries(tokens.special_tokens, tokens.token_to_idx),
            "normalizer": _in_order([_bert_normalizer(), *[{"type": "Lowercase"}] * lowercase]),
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {**model, "unk_token": tokens.unk_token, "end_of_word_suffix": suffix},
            "decoder": {"type": "BPEDecoder", "suffix": suffix},
        }
        self._convert(config, merges_file, tokens.roles, common)

    def is_last_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: token.endswith(self.suffix))


class HuggingFaceByteBPETokenizer(_Converted):
    """GPT-2's byte-level BPE, as the library's `ByteLevelBPETokenizer`. No token is special."""

    def __init__(
        self,
        merges_file: FilePath,
        vocab_file: VocabSource | None = None,
        add_prefix_space: bool = False,
        lowercase: bool = False,
        dropout: float | None = None,
        unicode_normalizer: str | None = None,
        trim_offsets: bool = False,
        *,
        vocab: VocabSource | None = None,
        **common: Unpack[Common],
    ) -> None:
        self.add_prefix_space, self.lowercase, self.dropout = add_prefix_space, lowercase, dropout
        self.unicode_normalizer, self.trim_offsets = unicode_normalizer, trim_offsets
        forms = [unicode_normalizer.upper()] if unicode_normalizer else []
        if not set(forms) <= {"NFC", "NFD", "NFKC", "NFKD"}:
            raise ConfigError(f"unicode_normalizer must be nfc, nfd, nfkc or nfkd, not {unicode_normalizer!r}")
        tokens = _either(vocab_file, vocab)
        config = {
            "normalizer": _in_order([{"type": name} for name in [*forms, *["Lowercase"] * lowercase]]),
            "pre_tokenizer": byte_level(add_prefix_space=add_prefix_space),
            "model": bpe_model(merges_file, tokens, dropout),
            "post_processor": byte_level(add_prefix_space=True, trim_offsets=trim_offsets),
            "decoder": byte_level(),
        }
        roles = {role: token for role, token in tokens.roles.items() if role != "unk_token"}
        self._convert(config, merges_file, roles, common)


class HuggingFaceWordPieceTokenizer(_Converted):
    """WordPiece, as the library's `BertWordPieceTokenizer`.

    Where the vocabulary lacks a default special token such as `<unk>` but has BERT's `[UNK]`, that one serves.
    """

    def __init__(
        self,
        vocab_file: VocabSource,
        unk_token: str = "<unk>",
        sep_token: str = "<sep>",
        cls_token: str = "<cls>",
        pad_token: str = "<pad>",
        mask_token: str = "<mask>",
        clean_text: bool = True,
        handle_chinese_chars: bool = True,
        strip_accents: bool | None = False,
        lowercase: bool = False,
        wordpieces_prefix: str = "##",
        **common: Unpack[Common],
    ) -> None:
        self.lowercase, self.strip_accents, self.wordpieces_prefix = lowercase, strip_accents, wordpieces_prefix
        tokens = load_vocab(vocab_file)
        ids = tokens.token_to_idx
        asked = {"unk": unk_token, "sep": sep_token, "cls": cls_token, "pad": pad_token, "mask": mask_token}
        roles = _wordpiece_roles(tokens, asked, str(vocab_file))
        config: Config = {
            "added_tokens": special_entries(roles.values(), ids),
            "normalizer": _bert_normalizer(clean_text, handle_chinese_chars, strip_accents, lowercase),
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece",
                "vocab": ids,
                "unk_token": roles["unk_token"],
                "continuing_subword_prefix": wordpieces_prefix,
                "max_input_chars_per_word": 100,
            },
            "decoder": {"type": "WordPiece", "prefix": wordpieces_prefix, "cleanup": True},
        }
        if "cls_token" in roles and "sep_token" in roles:
            frame = {name: [roles[f"{name}_token"], ids[roles[f"{name}_token"]]] for name in ("cls", "sep")}
            config["post_processor"] = {"type": "BertProcessing", **frame}
        self._convert(config, vocab_file, roles, common)

    def _join_ids(self, ids: Sequence[int]) -> str:
        return super()._join_ids(ids).replace(" ' ", "'")

    def is_first_subword(self, tokens: Any) -> Any:
        return self._test_each(tokens, lambda token: not token.startswith(self.wordpieces_prefix))


def _wordpiece_roles(vocab: Vocab, asked: dict[str, str], name: str) -> dict[str, str]:
    roles = dict(vocab.roles)
    for role, token in asked.items():
        is_default = token == f"<{role}>"
        spellings = [token, f"[{role.upper()}]"] if is_default else [token]
        if found := [spelling for spelling in spellings if spelling in vocab]:
            roles.setdefault(f"{role}_token", found[0])
        elif f"{role}_token" not in roles and (role == "unk" or (role in ("cls", "sep") and not is_default)):
            raise ModelError(f"the vocabulary {name} has no {token!r}: set {role}_token to a token that it has")
    return roles


def _either(vocab_file: VocabSource | None, vocab: VocabSource | None, **roles: str) -> Vocab:
    source = vocab if vocab_file is None else vocab_file
    if source is None or (vocab_file is not None and vocab is not None):
        raise ConfigError("a merges file needs one vocabulary: set the tokenizer option vocab_file")
    return load_vocab(source, **roles)


def bpe_model(merges_file: FilePath, vocab: Vocab, dropout: float | None) -> Config:
    check_probability("dropout", dropout)
    _, merges = read_merges(merges_file)
    for left, right in merges:
        if left + right not in vocab:
            raise ModelError(f"{merges_file} makes {left + right!r}, which the vocabulary lacks: are they a pair?")
    return {"type": "BPE", "vocab": vocab.token_to_idx, "merges": merges, "dropout": dropout or None}


def _bert_normalizer(
    clean_text: bool = True, chinese: bool = True, strip_accents: bool | None = None, lowercase: bool = False
) -> Config:
    options = {"clean_text": clean_text, "handle_chinese_chars": chinese, "strip_accents": strip_accents}
    return {"type": "BertNormalizer", **options, "lowercase": lowercase}


def _in_order(normalizers: list[Config]) -> Config | None:
    return {"type": "Sequence", "normalizers": normalizers} if len(normalizers) > 1 else next(iter(normalizers), None)
