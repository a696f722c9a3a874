"""Seeded text made of what tokenizers get wrong."""

import os
import random

FUZZ_TEXTS = int(os.environ.get("TOKENMILL_FUZZ_TEXTS", 2000))
"""How many texts each comparison of the engine with a library gets."""

# fmt: off
FRAGMENTS = [
    " ", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\x0b", "\x0c", "\x1c", "\x85", "\xa0",
    "\u1680", "\u2003", "\u2028", "\u3000", "\u200b", "\u200d", "\ufeff", "\xad", "\x00", "\x01", "\x7f", "\ufffd",
    "'", "'", "'s", "'S", "'t", "'re", "'RE", "'ve", "'m", "'ll", "'lL", "'d", "'ſ", "’", '"', "`", "&", "<", ">", "|",
    ".", ".", ",", "...", "!", "?", "-", "--", "-----", "_", "/", "//", "(", ")", "[", "=", "#", "##", "%", "+",
    "。", "，",
    "a", "s", "I", "the", "The", "THE", "mill", "token", "ing", "camelCase", "HTTPServer", "Mr", "No", "x" * 17,
    "0", "7", "42", "2024", "12345", "3.14", "٣", "½", "Ⅷ", "²",
    "é", "e\u0301", "\u0301", "\u0323\u0307", "\u0338", "ß", "İ", "ǅ", "ʰ", "Σ", "ΟΔΟΣ", "ﬁ", "Å", "\u212a", "¨", "…",
    "слово", "Привет", "中", "文", "我们", "分词器", "\uf900", "かな", "ｶﾞ", "한글", "\u1112\u1161\u11ab", "Ａ",
    "नमस्ते", "ไทยำ", "مَرحبا", "\u0600", "🦊", "👍🏽", "🇩🇪", "❤\ufe0f", "\U00020000", "▁", "Ġ", "</w>", "<0x41>",
    "<s>", "</s>", "<unk>", "<mask>", "[MASK]", "<|endoftext|>",
]
# Letters, and marks that a normaliser may sort, join to them or replace.
MARKED = [
    *"aeAé=<ê\u212b\u2126ªµ²\u0300\u0301\u0302\u0308\u0323\u0327\u0338\u0340\u0344\u0345αεи\u0306 \t\r\n\x01",
    *"اوبأ\u064e\u0651\u0653\u0654\u0655\u0675\u0600\u200c\u200fש\u05b8\u05bc\u05c1\ufb2a",
    *"नकक़\u093c\u094d\u093e\u0951ক\u09c7\u09be\u09cb\u09d7க\u0bc6\u0bbe\u0bcd\u0cc6\u0cc2\u0cca\u0cd5",
    *"ก\u0e31\u0e33\u0e38\u0e48\u0e4d\u0f71\u0f72\u0f73ག\u0fb7かｶ\u3099\uff9e가각\u1100\u1161\u11a8ㅏ\u1ab0\u1df9",
]
# fmt: on


def awkward_texts(seed, count, extra=()):
    """Most texts draw on a few fragments only, so that every neighbourhood of them comes up."""
    rng = random.Random(seed)
    texts = [""]
    for _ in range(count):
        stray = chr(rng.choice([rng.randrange(0x3000), rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        pool = [*rng.sample(FRAGMENTS, rng.choice([2, 4, 8, 40])), stray, " ", *extra]
        texts.append("".join(rng.choices(pool, k=rng.choice([1, 2, 3, 6, 12, 40]))))
    return texts


def marked_texts(seed, count):
    rng = random.Random(seed)
    starts = (rng.randrange(len(MARKED)) for _ in range(count))
    pools = ([*MARKED[max(start - 6, 0) : start + 6], *rng.sample(MARKED, 2), " "] for start in starts)
    return ["".join(rng.choices(pool, k=rng.choice([2, 3, 4, 12]))) for pool in pools]
