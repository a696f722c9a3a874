"""The pre-tokenizers of well-known models, and made-up ones."""

from tokenizers import Regex
from tokenizers import pre_tokenizers as p

from tokenmill.engine.split_patterns import PATTERNS

BYTES, GPT2 = (p.ByteLevel(add_prefix_space=False, use_regex=own) for own in (False, True))
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]


def split(pattern, behavior="isolated", invert=False):
    return p.Split(Regex(pattern), behavior, invert)


CHAINS = {
    "gpt2": [GPT2],
    "llama3": [split(PATTERNS["llama3"]), BYTES],
    "qwen3.5": [split(PATTERNS["qwen3.5"]), BYTES],
    "o200k": [split(PATTERNS["o200k"]), BYTES],
    "kimi": [split(PATTERNS["kimi"]), BYTES],
    "deepseek": [
        split(r"\p{N}{1,3}"),
        split("[一-龥\u3040-ゟ゠-ヿ]+"),
        split(
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
            r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
        BYTES,
    ],
    "clip": [
        split(
            r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+",
            "removed",
            invert=True,
        ),
        GPT2,
    ],
    "command-r": [p.Digits(individual_digits=True), GPT2],
    "thousands": [split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(PATTERNS["o200k"]), BYTES],
    "bloom": [split(" ?[^(\\s|[.,!?…。\uff0c、।\u06d4،])]+"), BYTES],
    "falcon": [p.Punctuation("contiguous"), GPT2, p.Digits(), split("[0-9][0-9][0-9]")],
}

CHARACTERS = "aabAsS\u017f 1\u0663²\n\r\t'.-_é\u0301中あ\U0001f600"
_ATOMS = [
    *"aabs 1'中.",
    *[
        r"\s",
        r"\S",
        r"\d",
        r"\w",
        r"\W",
        r"\n",
        r"\.",
        r"\p{L}",
        r"\p{Lu}",
        r"\P{N}",
        r"\p{Han}",
        r"\p{M}",
        r"\x{e9}",
        r"\u3042",
    ],
    *[r"[ab]", r"[^a\s]", r"[\r\n]", r"[^\s\p{L}\p{N}]", r"[\p{L}&&[^\p{Han}]]", r"[[:punct:]]", r"[]a]"],
]
_ANCHORS = [r"^", r"$", r"\b", r"\B", r"\A", r"\z", r"\Z", r"(?<=a)", r"(?<!\s)", r"(?!\S)"]
_REPEATS = [
    "?",
    "*",
    "+",
    "+",
    "??",
    "*?",
    "+?",
    "?+",
    "*+",
    "++",
    "{2}",
    "{1,3}",
    "{,2}",
    "{2,}",
    "{1,2}?",
    "{1,2}+",
    "{2}?",
]


def random_pattern(rng, depth=2):
    def item():
        roll = rng.random()
        if roll < 0.1:
            return rng.choice(_ANCHORS)
        if roll < 0.18 and depth:
            return f"({rng.choice(['?=', '?!'])}{random_pattern(rng, depth - 1)})"
        grouped = roll < 0.35 and depth
        body = f"({rng.choice(['', '?:', '?i:', '?>'])}{random_pattern(rng, depth - 1)})" if grouped else None
        return (body or rng.choice(_ATOMS)) + (rng.choice(_REPEATS) if rng.random() < 0.5 else "")

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, depth + 1)))


def random_chain(rng):
    def step():
        if rng.random() < 0.8:
            try:
                return split(random_pattern(rng), rng.choice(BEHAVIORS), rng.random() < 0.3)
            except Exception:  # the library refuses some repeats of anchors
                return step()
        plain = [p.Whitespace(), p.WhitespaceSplit(), p.BertPreTokenizer(), p.CharDelimiterSplit("a")]
        behavior = rng.choice(BEHAVIORS)
        return rng.choice([*plain, p.Digits(rng.random() < 0.5), p.Punctuation(behavior), p.Split("a.", behavior)])

    return [step() for _ in range(rng.choice([1, 1, 2, 3]))]


def random_texts(rng, count):
    """Each from a few characters, so that runs and repeats are common."""
    return ["".join(rng.choices(rng.sample(CHARACTERS, rng.randint(2, 8)), k=rng.randrange(14))) for _ in range(count)]
