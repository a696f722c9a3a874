"""Adding tokens to a BPE, against an implementation that recounts every pair for every merge."""

import json
import random
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from support.counting import command, prose, visible_files
from support.jobs import write_jsonl

import tokenmill
from tokenmill.counting.training.extend import grow

OLD = [text.translate(str.maketrans("щé水车", "xewc")) for text in prose(1, 150)]
NEW = [text.replace("a", "я").replace("k", "語") for text in prose(2, 200)]
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.content }}{{ eos_token }}{% endfor %}"


def slow_growth(words, known, wanted, longest=None):
    """`words` counts tuples of tokens. A character that is not `known` stands for its bytes until it is added."""
    known, characters, merges = list(known), [], []
    order = known + sorted({token for word in words for token in word} - set(known))
    while len(characters) + len(merges) < wanted:
        pairs, missing = Counter(), Counter()
        for word, count in words.items():
            for pair in pairwise(word):
                pairs[pair] += count
            for token in set(word).difference(known):
                missing[token] += count * word.count(token)
        place = {token: number for number, token in enumerate(order)}
        allowed = [pair for pair in +pairs if "".join(pair) not in place and len("".join(pair)) <= (longest or 999)]
        steps = [(-count, 0, place[token], token) for token, count in (+missing).items()]
        steps += [(-pairs[pair], 1, (place[pair[0]], place[pair[1]]), pair) for pair in allowed]
        if not steps:
            break
        best = min(steps)[-1]
        if isinstance(best, str):
            characters.append(best)
        else:
            merges.append(best)
            order.append("".join(best))
            words = {merged(word, best): count for word, count in words.items()}
        known.append("".join(best))
    return sorted(characters), merges


def merged(word, pair):
    result = []
    for token in word:
        result[-1:] = ["".join(pair)] if result and (result[-1], token) == pair else [*result[-1:], token]
    return tuple(result)


@pytest.mark.parametrize("seed", range(40))
def test_growth_is_that_of_the_slow_way(seed):
    rng = random.Random(seed)
    known = ["a", "b", "c", *rng.sample(["ab", "aa", "bc", "abc", "cc", "aab"], 2)]
    words = {tuple(rng.choices("aaabbcé水", k=rng.randint(1, 9))): rng.randint(0, 5) for _ in range(30)}
    wanted, longest = rng.randint(1, 40), rng.choice([None, 2, 4])
    symbols = [known.index(one) if one in known else len(known) + ord(one) for word in words for one in word]
    bounds, weights = np.cumsum([0, *map(len, words)]), np.array(list(words.values()))
    found = grow(known, np.array(symbols, np.int32), bounds, weights, wanted, longest)
    assert (found.characters, found.merges) == slow_growth(words, known, wanted, longest)
    for word, length in zip(words, found.lengths, strict=True):
        for pair in found.merges:
            word = merged(word, pair)
        assert length == sum(1 if token in known + found.tokens else len(token.encode()) for token in word)


@pytest.fixture(scope="module", params=["byte-level", "space-marked"])
def base(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    flags = ["--algorithm", "bpe", "--byte-fallback"] * (request.param == "space-marked")
    assert (
        command("train", write_jsonl(folder / "in.jsonl", OLD), "--vocab-size", 400, "--output", folder / "m", *flags)
        == 0
    )
    # As in Llama 3 and Qwen, these come after the model's own ids.
    library = library_of(folder / "m")
    library.add_special_tokens(["<|turn|>"])
    library.add_tokens(["<think>"])
    library.save(str(folder / "m/tokenizer.json"))
    config = json.loads((folder / "m/tokenizer_config.json").read_bytes())
    (folder / "m/tokenizer_config.json").write_text(json.dumps({**config, "model_max_length": 10**30}))
    (folder / "m/chat_template.jinja").write_text(TEMPLATE)
    return folder / "m"


def library_of(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def model_of(folder):
    return json.loads((folder / "tokenizer.json").read_bytes())["model"]


def extend(base, tmp_path, *flags, texts=NEW, name="out"):
    corpus = write_jsonl(tmp_path / f"{name}.jsonl", texts)
    assert command("train", corpus, "--base", base, "--add-tokens", 60, "--output", tmp_path / name, *flags) == 0
    return tmp_path / name


def test_the_merges_are_those_of_the_slow_way(base, tmp_path):
    out, library, words = extend(base, tmp_path, "--hold-out", 0), library_of(base), Counter()
    known = sorted(library.get_vocab(), key=library.token_to_id)
    for text in NEW:
        if library.pre_tokenizer:
            pieces = [word for word, _ in library.pre_tokenizer.pre_tokenize_str(text)]
        else:
            pieces = re.findall(r"▁?[^\W\d]+|▁?[^\w▁]+|.", text.replace(" ", "▁"))
        for piece in pieces:
            tokens = library.model.tokenize(piece)
            if any(token.value.startswith("<0x") for token in tokens):
                raw = b"".join(bytes([int(t.value[3:5], 16)]) if t.value[:3] == "<0x" else b"\0" for t in tokens)
                whole = iter(token.value for token in tokens if token.value[:3] != "<0x")
                word = tuple(next(whole) if one == "\0" else one for one in raw.decode())
            else:
                word = tuple(token.value for token in tokens)
            words[word] += 1
    characters, merges = slow_growth(words, known, 60)
    assert bool(characters) == (library.pre_tokenizer is None)
    assert model_of(out)["merges"] == model_of(base)["merges"] + list(map(list, merges))
    assert list(map(library_of(out).id_to_token, range(462))) == known + characters + list(map("".join, merges))


def test_old_ids_stay_and_new_tokens_are_reachable_and_made_of_their_pieces(base, tmp_path):
    transformers = pytest.importorskip("transformers")
    out = extend(base, tmp_path, "--special-token", "pad=<|pad|>", "--reserved-special-tokens", 1)
    old, new, auto = library_of(base), library_of(out), transformers.AutoTokenizer.from_pretrained(out)
    assert old.get_vocab().items() <= auto.get_vocab().items()
    assert (len(auto), auto.pad_token_id, auto.eos_token_id) == (464, 462, tokenmill.load(base).eos_id)
    assert (
        auto.apply_chat_template([{"role": "user", "content": "hi"}], tokenize=False) == f"<|turn|>hi{auto.eos_token}"
    )
    listed = [json.loads(line) for line in (out / "new_tokens.jsonl").read_bytes().splitlines()]
    assert [entry["id"] for entry in listed] == list(range(402, 462))
    for entry in listed:
        assert [token.id for token in new.model.tokenize(entry["token"])] == [entry["id"]]
        assert [token.id for token in old.model.tokenize(entry["token"])] == entry["base_ids"]
    ours, texts = tokenmill.load(out, match_special_tokens=True), [*NEW, "<think>я<|turn|>"]
    assert ours.path_used == "engine"
    ids = ours.encode_arrow(texts)["input_ids"].to_pylist()
    assert ids == auto(texts, add_special_tokens=False)["input_ids"]
    assert auto.batch_decode(ids) == texts
    assert command("verify", out) == 0


def test_the_figures_are_the_librarys_on_text_that_was_not_trained_on(base, tmp_path):
    def is_held_out(text):
        value = 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        return value * 0x9E3779B97F4A7C15 % 2**64 < 0.2 * 2**64

    out = extend(base, tmp_path, "--hold-out", 0.2, "--chunk-size", "8kB", "--count-memory", "40kB")
    held = list(filter(is_held_out, NEW))
    before, after = (sum(len(library_of(folder).encode(text)) for text in held) for folder in (base, out))
    result = json.loads((out / "__meta__/summary.json").read_bytes())["result"]
    assert result["held_out"] == {"tokens_before": before, "tokens_after": after}
    assert after < 0.8 * before
    tight = extend(base, tmp_path, "--hold-out", 0.2, "--train-memory", "200kB", name="tight")
    result = json.loads((tight / "__meta__/summary.json").read_bytes())["result"]
    assert "beyond --train-memory" in result["left_out"]
    assert result["held_out"]["tokens_before"] == before
    assert result["held_out"]["tokens_after"] >= sum(len(library_of(tight).encode(text)) for text in held)
    rest = extend(base, tmp_path, "--hold-out", 0, texts=[text for text in NEW if text not in held], name="rest")
    assert visible_files(rest) == visible_files(out)


def test_the_transform_gives_the_jobs_files(base, tmp_path):
    import apache_beam as beam

    from tokenmill.transforms import TrainTokenizer, WriteTokenizer

    with beam.Pipeline("FnApiRunner") as p:
        _ = p | beam.Create(NEW) | TrainTokenizer(base=base, add_tokens=60) | WriteTokenizer(tmp_path / "beam")
    assert visible_files(tmp_path / "beam") == visible_files(extend(base, tmp_path))


def test_what_cannot_be_extended_is_refused(base, tmp_path, capsys):
    corpus = write_jsonl(tmp_path / "in.jsonl", NEW[:3])
    for flags, message in [
        (["--base", base], "needs --add-tokens"),
        (["--add-tokens", 5], "need --base"),
        (["--base", base, "--add-tokens", 5, "--lowercase"], "--lowercase is for a new model"),
        (["--base", base, "--add-tokens", 50000], "ask for at most"),
        (["--base", "whitespace", "--add-tokens", 5], "merges of a BPE model"),
    ]:
        assert command("train", corpus, "--output", tmp_path / "out", *flags) != 0
        assert message in capsys.readouterr().err
