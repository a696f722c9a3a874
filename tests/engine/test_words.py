import itertools

from support.awkward import awkward_texts
from tokenizers import pre_tokenizers

from tokenmill.arrays.batch import Texts
from tokenmill.engine.words import gather, split_bert, split_whitespace

STRINGS = awkward_texts(seed=1, count=4000)
TEXTS = Texts.from_strings(STRINGS)


def spelled(words):
    flat = gather(TEXTS.data, words.starts, words.ends).to_arrow().to_pylist()
    return [flat[start:end] for start, end in itertools.pairwise(words.row_splits)]


def library_words(splitter):
    return [[piece for piece, _ in splitter.pre_tokenize_str(string)] for string in STRINGS]


def test_white_space_splits_as_python_does():
    assert spelled(split_whitespace(TEXTS)) == [string.split() for string in STRINGS]


def test_bert_splits_as_the_library_does():
    assert spelled(split_bert(TEXTS)) == library_words(pre_tokenizers.BertPreTokenizer())
