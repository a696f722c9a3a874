"""Small models of every kind, trained on the sample corpus by the real tools where there is one."""

import base64
import io
import json
from collections import Counter
from pathlib import Path

import sentencepiece
import tokenizers
from subword_nmt.learn_bpe import learn_bpe
from tokenizers import implementations

from tokenmill import Vocab
from tokenmill.engine.split_patterns import PATTERNS

SAMPLES = Path(__file__).parents[2] / "samples"
BERT_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def sample_texts():
    lines = [line for path in sorted(SAMPLES.glob("corpus/*.jsonl")) for line in path.read_bytes().splitlines()]
    return [json.loads(line)["text"] for line in lines]


def build_models(folder):
    """Write the files, and return for each registered name its SPEC (or None) and its options."""
    texts = sample_texts()
    for name, extra in [("unigram", {}), ("bpe", {"byte_fallback": True})]:
        with (folder / f"{name}.model").open("wb") as file:
            options = {"vocab_size": 900, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1, **extra}
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts), model_writer=file, model_type=name, **options
            )
    for name, model, special in [
        ("char", implementations.CharBPETokenizer(), ["<unk>"]),
        ("byte", implementations.ByteLevelBPETokenizer(), []),
        ("bert", implementations.BertWordPieceTokenizer(), BERT_SPECIAL),
    ]:
        model.train_from_iterator(texts, vocab_size=900, special_tokens=special, show_progress=False)
        model.save_model(str(folder), name)
    codes = io.StringIO()
    learn_bpe(io.StringIO("\n".join(texts)), codes, 200)
    (folder / "nmt.codes").write_bytes(codes.getvalue().encode())
    _write_ranks(folder / "byte-vocab.json", folder / "ranks.tiktoken")
    write_tekken(folder / "ranks.tiktoken", folder / "mistral.json")
    write_yttm(texts, folder / "yttm.model")
    Vocab(Counter(" ".join(texts).split()), pad_token="<pad>", eos_token="</s>").save(folder / "words.json")

    def path(name):
        return str(folder / name)

    words = {"vocab": path("words.json")}
    return {
        "bert_basic": (None, {}),
        "bert_full": (path("bert-vocab.txt"), {"do_lower_case": True}),
        "bert_wordpiece": (path("bert-vocab.txt"), {}),
        "hf_bpe": (path("char-merges.txt"), {"vocab_file": path("char-vocab.json")}),
        "hf_bytebpe": (path("byte-merges.txt"), {"vocab_file": path("byte-vocab.json")}),
        "hf_tokenizer": (str(SAMPLES / "tokenizer.json"), {}),
        "hf_wordpiece": (path("bert-vocab.txt"), {"lowercase": True}),
        "jieba": (None, {"user_words": ["云磨坊"]}),
        "moses": (None, {"lang": "en", **words}),
        "mt3_vocab": (None, {"regular_ids": 100}),
        "ort_wordpiece": (path("bert-vocab.txt"), {}),
        "spacy": (None, {}),
        "spm": (path("bpe.model"), {"lowercase": True}),
        "subword_nmt": (path("nmt.codes"), words),
        "t5": (path("unigram.model"), {}),
        "tekken": (path("mistral.json"), {}),
        "tiktoken": (path("ranks.tiktoken"), {"pattern": "cl100k", "special_tokens": {"<|endoftext|>": 1000}}),
        "unicode_char": (None, {}),
        "unicode_decode": (None, {"replace_control_characters": True}),
        "whitespace": (None, words),
        "whitespace_bytes": (None, {}),
        "yttm": (path("yttm.model"), {}),
    }


def _write_ranks(vocab_file, path):
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in kept]
    byte_of = {chr(byte): byte for byte in kept} | {chr(256 + at): byte for at, byte in enumerate(moved)}
    ranks = sorted(json.loads(vocab_file.read_bytes()).items(), key=lambda item: item[1])
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(bytes(map(byte_of.get, t))), r) for t, r in ranks))


def write_tekken(rank_file, path):
    """As in Mistral's files, the last tokens are beyond the vocabulary's size and some special ids have no name."""
    encoded = [line.split()[0] for line in rank_file.read_text().splitlines()]
    config = {"pattern": PATTERNS["o200k"], "default_vocab_size": len(encoded) - 20, "default_num_special_tokens": 10}
    special = ["<unk>", "<s>", "</s>", "[INST]", "<pad>"]
    saved = {
        "config": {**config, "version": "v7"},
        "vocab": [{"rank": rank, "token_bytes": token, "token_str": None} for rank, token in enumerate(encoded)],
        "special_tokens": [{"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(special)],
    }
    path.write_text(json.dumps(saved))


def write_yttm(texts, path, size=800):
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, special_tokens=BERT_SPECIAL[:4], show_progress=False)
    model.train_from_iterator(["▁" + word for text in texts for word in text.split()], trainer)
    saved = json.loads(model.to_str())["model"]
    ids = saved["vocab"]
    characters = [f"{ord(token)} {index}" for token, index in ids.items() if len(token) == 1]
    rules = {left + right: f"{ids[left]} {ids[right]} {ids[left + right]}" for left, right in saved["merges"]}
    path.write_text("\n".join([f"{len(characters)} {len(rules)}", *characters, *rules.values(), "1 0 2 3", ""]))
