"""Beam transforms for your own pipelines."""

from tokenmill.formats.reading.chunks import Reject
from tokenmill.transforms.read_corpus import ReadCorpus
from tokenmill.transforms.tokenize import Tokenize, TokenizeFn
from tokenmill.transforms.write_shards import WriteShards

__all__ = ["ReadCorpus", "Reject", "Tokenize", "TokenizeFn", "WriteShards"]
