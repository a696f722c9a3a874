"""Beam transforms for your own pipelines."""

from tokenmill.formats.reading.chunks import Reject
from tokenmill.transforms.convert import ToDicts, ToRows, ToTFExamples
from tokenmill.transforms.counts import CountTokens
from tokenmill.transforms.jobs import BuildVocabFromFiles, CompareTokenizers, TokenizeFiles, TrainTokenizerFromFiles
from tokenmill.transforms.passages import CutPassages
from tokenmill.transforms.read_corpus import ReadCorpus
from tokenmill.transforms.tokenize import Tokenize, TokenizeFn
from tokenmill.transforms.vocabularies import ApplyVocab, ApplyVocabFn, BuildVocab, TrainTokenizer
from tokenmill.transforms.write_models import WriteTokenizer, WriteVocab
from tokenmill.transforms.write_shards import WriteShards

__all__ = [
    "ApplyVocab",
    "ApplyVocabFn",
    "BuildVocab",
    "BuildVocabFromFiles",
    "CompareTokenizers",
    "CountTokens",
    "CutPassages",
    "ReadCorpus",
    "Reject",
    "ToDicts",
    "ToRows",
    "ToTFExamples",
    "Tokenize",
    "TokenizeFiles",
    "TokenizeFn",
    "TrainTokenizer",
    "TrainTokenizerFromFiles",
    "WriteShards",
    "WriteTokenizer",
    "WriteVocab",
]
