"""What must not change a result: batch size, cache size, block and window ends, threads."""

import dataclasses
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.awkward import awkward_texts
from support.differential import assert_engine_agrees

import tokenmill
from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.engine.core import Engine
from tokenmill.engine.cut import BLOCK_SPANS

TEXTS = awkward_texts(seed=13, count=1500)


def joined(results):
    return [
        np.concatenate([getattr(result, name) for result in results]).tolist() for name in ("ids", "starts", "ends")
    ]


@pytest.mark.parametrize(("batch", "max_spans", "threads"), [(1, 10**6, 1), (7, 0, 1), (50, 300, 4)])
def test_batches_caches_and_threads_change_nothing(batch, max_spans, threads, sample_tokenizer):
    tokenizer = tokenmill.load(sample_tokenizer)
    engine = Engine(tokenizer._recipe(), tokenizer.encode_with_library, max_spans)
    parts = [Texts.from_strings(TEXTS[first : first + batch]) for first in range(0, len(TEXTS), batch)]
    with ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(lambda part: engine.encode(part, Wanted("char")), parts))
    assert joined(found) == joined([tokenizer.encode_with_library(Texts.from_strings(TEXTS), Wanted("char"))])


def test_a_full_cache_keeps_the_spans_in_use(sample_tokenizer):
    tokenizer, resolved = tokenmill.load(sample_tokenizer), []
    recipe = tokenizer._recipe()

    class Watched:
        def resolve(self, spans, kinds, measure):
            resolved.extend(spans.to_arrow().to_pylist())
            return recipe.resolver.resolve(spans, kinds, measure)

    engine = Engine(dataclasses.replace(recipe, resolver=Watched()), tokenizer.encode_with_library, max_spans=2000)
    for first in (*range(0, 6000, 50), 0):
        texts = Texts.from_strings(["a the zqx " + " ".join(map(str, range(first, first + 50)))])
        assert joined([engine.encode(texts, Wanted("char"))]) == joined(
            [tokenizer.encode_with_library(texts, Wanted("char"))]
        )
    assert [resolved.count(span) for span in (" the", " zqx", " 49")] == [0, 1, 2]


def test_texts_that_span_blocks_and_spans_that_span_windows(sample_tokenizer):
    rng = random.Random(14)
    many_spans = "".join(rng.choices(["a ", "é.", "1\n", "中,"], k=BLOCK_SPANS))
    long_spans = "".join(rng.choice(["the", " ", "é", "=", "7"]) * rng.randrange(3000) for _ in range(30))
    texts = ["", many_spans, "", long_spans, *["", "a"] * (BLOCK_SPANS // 2 + 5), "".join(TEXTS)]
    assert_engine_agrees(tokenmill.load(sample_tokenizer), texts, [Wanted("char"), Wanted("byte")])


def test_an_interrupted_call_leaves_no_half_filled_cache(sample_tokenizer):
    tokenizer, texts = tokenmill.load(sample_tokenizer), Texts.from_strings(TEXTS)
    recipe, failures = tokenizer._recipe(), [KeyboardInterrupt()]

    class Interrupted:
        def resolve(self, *arguments):
            if failures:
                raise failures.pop()
            return recipe.resolver.resolve(*arguments)

    engine = Engine(dataclasses.replace(recipe, resolver=Interrupted()), tokenizer.encode_with_library)
    with pytest.raises(KeyboardInterrupt):
        engine.encode(texts, Wanted("char"))
    expected = tokenizer.encode_with_library(texts, Wanted("char"))
    assert joined([engine.encode(texts, Wanted("char"))]) == joined([expected])


@pytest.mark.parametrize("spec", ["sample", "whitespace", "jieba"])
def test_ill_formed_bytes_stay_in_bounds(spec, sample_tokenizer):
    """Arrow does not check the strings that it is handed. With bounds checks on, a stray read would raise."""
    rng = random.Random(15)
    data = np.frombuffer(bytes(rng.choices(b"a \n\x80\xbf\xc3\xe4\xb8\xf0\xff", k=30_000)), np.uint8)
    bounds = np.array([0, *sorted(rng.sample(range(len(data)), 3000)), len(data)])
    found = tokenmill.load(sample_tokenizer if spec == "sample" else spec).encode_flat(
        Texts(data, bounds), Wanted("byte")
    )
    assert (found.ends <= np.repeat(np.diff(bounds), np.diff(found.row_splits))).all()
