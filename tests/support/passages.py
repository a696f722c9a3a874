"""Texts that are hard to cut, and the contract that passages keep."""

from itertools import pairwise

from support.models import sample_texts

PROSE = " ".join(sample_texts())
SCRIPTS = {
    "chinese": "磨坊在河边。春天，水轮整夜转动！“面粉好了吗？”他问；没有人回答",
    "thai": "โรงสีตั้งอยู่ริมแม่น้ำ ในฤดูใบไม้ผลิกังหันน้ำหมุนตลอดทั้งคืน",
    "emoji": "👩‍👩‍👧🇹🇭🇯🇵👍🏽❤️🌾",
    "endless word": "millstonegrindsrye",
}
_GAPS = [" ", "  ", "\n", "\r\n", "\n\n", "\n \n    ", "\t", "\u3000", "\u00a0", "\u2028", "\x1c", "", "", ". ", ", "]
_MARKUP = ["\n# Title\n", "\n```py\n", "\n```\n", "\n\nTitle\n===\n", "\n~~~\n", "<|endoftext|>", "[SEP]", "e\u0301"]


def mixed_text(rng, parts):
    """Scraps of each script and of Markdown, with every sort of white space."""
    sources = [PROSE, PROSE, PROSE, *SCRIPTS.values()]
    pieces = []
    for _ in range(parts):
        source = rng.choice(sources)
        start = rng.randrange(len(source))
        scrap = rng.choice(_MARKUP) if rng.random() < 0.15 else source[start : start + rng.randint(1, 60)]
        pieces += [rng.choice(_GAPS), scrap]
    return "".join([*pieces, rng.choice(_GAPS)])


def check_contract(text, passages, count, markers, max_tokens, overlap=0, prefix=""):
    """`count` gives a text's number of tokens without markers, and should come from the reference library."""
    covered = 0
    for passage, start, end, token_count in passages:
        assert passage == text[start:end] == passage.strip() != ""
        assert token_count == count(prefix + passage) + markers <= max_tokens
        assert not text[covered:start].strip()
        assert start >= covered or (overlap and count(text[start:covered]) <= overlap)
        covered = end
    assert not text[covered:].strip()
    assert all(one[1] < other[1] and one[2] < other[2] for one, other in pairwise(passages))
