"""The pre-tokenizers of a tokenizer.json as steps of a split."""

from collections.abc import Sequence

from tokenmill.engine.split_patterns import PATTERNS
from tokenmill.engine.splitting.alphabet import DIGIT, PUNCTUATION, WHITE_SPACE, WORD
from tokenmill.engine.splitting.matching import Step
from tokenmill.engine.splitting.syntax import Repeat, literal, parse
from tokenmill.engine.unsupported import Unsupported
from tokenmill.tokenizers.huggingface.config import Config

_AT_WHITE_SPACE = Step(WHITE_SPACE, "Removed")


def read_steps(pre_tokenizers: Sequence[Config]) -> list[Step]:
    """Only how they split: `ByteLevel` also respells the text, and may put a space before it."""
    return [step for pre_tokenizer in pre_tokenizers for step in _steps_of(pre_tokenizer)]


def _steps_of(config: Config) -> list[Step]:
    match config["type"]:
        case "Split":
            pattern = config["pattern"]
            expression = parse(pattern["Regex"]) if "Regex" in pattern else literal(pattern["String"])
            return [Step(expression, config["behavior"], config["invert"])]
        case "ByteLevel":
            return [Step(parse(PATTERNS["gpt2"]))] if config.get("use_regex", True) else []
        case "Digits":
            return [Step(DIGIT, "Isolated" if config["individual_digits"] else "Contiguous")]
        case "Punctuation":
            return [Step(PUNCTUATION, config.get("behavior", "Isolated"))]
        case "CharDelimiterSplit":
            return [Step(literal(config["delimiter"]), "Removed")]
        case "WhitespaceSplit":
            return [_AT_WHITE_SPACE]
        case "Whitespace":
            return [_AT_WHITE_SPACE, Step(Repeat(WORD, 1, None))]
        case "BertPreTokenizer":
            return [_AT_WHITE_SPACE, Step(PUNCTUATION)]
    raise Unsupported(f"the pre-tokenizer {config['type']}")
