"""Turn sharded text corpora into token shards and vocabularies.

Each name is imported when it is first used, so that `import tokenmill` loads neither Beam, Numba nor datasets.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from tokenmill.config import CountJob as CountJob
    from tokenmill.config import TokenizeJob as TokenizeJob
    from tokenmill.config import TrainJob as TrainJob
    from tokenmill.config import VocabJob as VocabJob
    from tokenmill.config import WatchJob as WatchJob
    from tokenmill.errors import TokenmillError as TokenmillError
    from tokenmill.hf_datasets.mappers import Mapper as Mapper
    from tokenmill.hf_datasets.mappers import tokenize_dataset as tokenize_dataset
    from tokenmill.output.open_rows import open_rows as open_rows
    from tokenmill.output.read_output import read_output as read_output
    from tokenmill.pipelines.count import run_count as run_count
    from tokenmill.pipelines.tokenize import run_tokenize as run_tokenize
    from tokenmill.pipelines.vocab import run_train as run_train
    from tokenmill.pipelines.vocab import run_vocab as run_vocab
    from tokenmill.pipelines.watch import watch as watch
    from tokenmill.rows.builder import ExampleBuilder as ExampleBuilder
    from tokenmill.rows.predictions import spans_from_positions as spans_from_positions
    from tokenmill.rows.predictions import spans_from_tags as spans_from_tags
    from tokenmill.rows.predictions import tags_by_word as tags_by_word
    from tokenmill.rows.spans import tag_names as tag_names
    from tokenmill.tokenizers.base import Tokenizer as Tokenizer
    from tokenmill.tokenizers.custom import wrap as wrap
    from tokenmill.tokenizers.loading import load as load
    from tokenmill.tokenizers.registry import create as create
    from tokenmill.tokenizers.registry import list_all as list_all
    from tokenmill.tokenizers.registry import register as register
    from tokenmill.tokenizers.word_level import WordTokenizer as WordTokenizer
    from tokenmill.vocab.vocab import Vocab as Vocab
    from tokenmill.vocab.vocab import load_vocab as load_vocab

_EXPORTS = {
    "run_tokenize": "pipelines.tokenize",
    "TokenizeJob": "config",
    "wrap": "tokenizers.custom",
    "WordTokenizer": "tokenizers.word_level",
    "open_rows": "output.open_rows",
    "read_output": "output.read_output",
    "tokenize_dataset": "hf_datasets.mappers",
    "Mapper": "hf_datasets.mappers",
    "load_vocab": "vocab.vocab",
    "Vocab": "vocab.vocab",
    "Tokenizer": "tokenizers.base",
    "register": "tokenizers.registry",
    "list_all": "tokenizers.registry",
    "create": "tokenizers.registry",
    "load": "tokenizers.loading",
    "TokenmillError": "errors",
    "CountJob": "config",
    "run_count": "pipelines.count",
    "VocabJob": "config",
    "TrainJob": "config",
    "ExampleBuilder": "rows.builder",
    "spans_from_tags": "rows.predictions",
    "spans_from_positions": "rows.predictions",
    "tags_by_word": "rows.predictions",
    "tag_names": "rows.spans",
    "run_vocab": "pipelines.vocab",
    "run_train": "pipelines.vocab",
    "watch": "pipelines.watch",
    "WatchJob": "config",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
