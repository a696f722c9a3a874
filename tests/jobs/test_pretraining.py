"""Shard sizes, packing, sources, budgets, splits and stored ids, each against what a plain job gives."""

import json
import random
from collections import Counter

import datasets
import pytest
import yaml
from support.jobs import SAMPLE_TOKENIZER, checksums, documents, manifest, reference_ids, tokenize, write_jsonl

import tokenmill
from tokenmill.cli.main import run
from tokenmill.errors import ConfigError, InputError
from tokenmill.jobs import shard_sizes

TEXTS = [f"{number} {text}" for number, text in enumerate(documents(1200))]
EOS = 0


def table(folder):
    return tokenmill.read_output(folder).read_all()


def ids(folder):
    return table(folder)["input_ids"].to_pylist()


def sizes(folder):
    return [sum(file["size"] for file in shard["files"]) for shard in manifest(folder)["shards"]]


def job(output, **options):
    options = {"tokenizer": SAMPLE_TOKENIZER, "chunk_size": "20kB", "workers": 1, **options}
    return tokenmill.run_tokenize(tokenmill.TokenizeJob(output=output, **options))


@pytest.fixture
def corpus(tmp_path):
    for number in range(12):
        write_jsonl(tmp_path / "in" / f"{number:02}.jsonl", TEXTS[100 * number : 100 * (number + 1)])
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sources(tmp_path):
    (tmp_path / "books.jsonl").write_text("".join(json.dumps({"body": text}) + "\n" for text in TEXTS[:400]))
    write_jsonl(tmp_path / "web.jsonl", TEXTS[400:])
    return [
        {"name": "books", "inputs": str(tmp_path / "books.jsonl"), "text_column": "body", "weight": 1},
        {"name": "web", "inputs": str(tmp_path / "web.jsonl"), "weight": 3},
    ]


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "megatron", "bin"])
@pytest.mark.parametrize("shuffle", [None, 1])
def test_shards_have_the_size_or_the_number_that_was_asked_for(corpus, tmp_path, format, shuffle):
    def rows(name, **options):
        job(tmp_path / name, inputs=corpus, format=format, shuffle=shuffle, **options)
        assert run(["verify", str(tmp_path / name), "-q"]) == 0
        return ids(tmp_path / name)

    expected = rows("default")
    assert len(sizes(tmp_path / "default")) == 1 and sorted(expected) == sorted(reference_ids(TEXTS))
    size = sizes(tmp_path / "default")[0] * 2 // 7
    assert rows("sized", shard_size=size) == rows("five", shards=5) == expected
    assert all(0.8 * size < one < 1.2 * size for one in sizes(tmp_path / "sized")[:-1])
    assert len(five := sizes(tmp_path / "five")) == 5 and max(five) < 1.25 * min(five)


def test_workers_fill_one_file_together(corpus, out, tmp_path, monkeypatch):
    job(tmp_path / "copied", inputs=corpus, format="megatron", shards=1)
    monkeypatch.setattr(shard_sizes, "_FILL_BYTES", 10_000)
    filled = []
    monkeypatch.setattr(shard_sizes, "fill", lambda *given, fill=shard_sizes.fill: filled.append(fill(*given)))
    job(out, inputs=corpus, format="megatron", shards=1)
    assert len(filled) > 3 and checksums(out) == checksums(tmp_path / "copied")


def test_many_megatron_shards_become_few(corpus, out, monkeypatch):
    monkeypatch.setattr(shard_sizes, "SMALL_SHARD_BYTES", 0)
    job(out, inputs=corpus, format="megatron", chunk_size="2kB")
    assert manifest(out)["chunks"] > 64 and len(sizes(out)) == 1 and ids(out) == reference_ids(TEXTS)


def test_a_lost_shard_is_made_again_from_its_own_chunks_alone(corpus, out):
    job(out, inputs=corpus, shards=4)
    before = checksums(out)
    (out / "part-00001-000.parquet").unlink()
    outcome = job(out, inputs=corpus, shards=4)
    assert checksums(out) == before and 0 < outcome.chunks_done < outcome.chunks_reused


@pytest.mark.parametrize("options", [{}, {"shuffle": 2}, {"format": "megatron"}])
def test_packing_leaves_one_short_row_at_most(corpus, out, options):
    totals = job(out, inputs=corpus, pack=100, **options).manifest.totals.tokens
    lengths = Counter(map(len, rows := ids(out)))
    assert lengths.total() - lengths[100] <= 1 and totals.carried == 0
    assert Counter(token for row in rows for token in row) == Counter(
        t for row in reference_ids(TEXTS) for t in [*row, EOS]
    )
    assert run(["verify", str(out), "--sample", "20"]) == 0


def test_new_input_is_packed_with_the_old_tails(corpus, out):
    for number in range(3):
        write_jsonl(corpus / f"new-{number}.jsonl", documents(5, number))
        outcome = job(out, inputs=corpus, pack=100)
        assert {len(row) for row in ids(out)[:-1]} == {100}
    assert outcome.chunks_done == 1


def test_each_source_gives_its_share_of_the_budget(sources, out, capsys):
    written = job(out, sources=sources, token_budget="20k", append_eos=True).manifest
    longest = max(map(len, reference_ids(TEXTS))) + 1
    found = Counter()
    for row in table(out).to_pylist():
        found[row["source_file"].rpartition("/")[2].partition(".")[0]] += len(row["input_ids"])
    assert abs(found["books"] - 5000) <= longest and abs(found["web"] - 15000) <= longest
    assert {source.name: source.tokens for source in written.sources} == found
    assert written.totals.records.over_budget == len(TEXTS) - len(ids(out))
    assert run(["verify", str(out), "--sample", "50"]) == run(["inspect", str(out)]) == 0
    assert f"{found['web']:,} tokens" in capsys.readouterr().out


def test_a_budget_chooses_by_hash_and_seed_and_not_by_place(tmp_path):
    def chosen(name, texts, **options):
        job(tmp_path / name, inputs=write_jsonl(tmp_path / f"{name}.jsonl", texts), token_budget=9000, **options)
        return sorted(ids(tmp_path / name))

    assert chosen("a", TEXTS) == chosen("b", TEXTS[::-1], chunk_size="7kB") != chosen("c", TEXTS, seed=1)
    assert abs(sum(map(len, chosen("same", ["the mill wheel"] * 9000))) - 9000) <= 5


def test_splits_share_one_budget_and_text_with_few_tokens_is_measured_again(tmp_path, out):
    path = tmp_path / "padded.jsonl"
    path.write_text("".join(json.dumps({"text": text, "html": "x" * 3000}) + "\n" for text in TEXTS))
    job(out, inputs=path, token_budget=9000, split="test=0.2", chunk_size="1MB")
    job(whole := tmp_path / "whole", inputs=write_jsonl(tmp_path / "bare.jsonl", TEXTS), token_budget=9000)
    assert ids(out / "test") and sorted(ids(out / "train") + ids(out / "test")) == sorted(ids(whole))


def test_a_source_that_is_too_small_is_refused_or_repeated(sources, out):
    held = sum(map(len, reference_ids(TEXTS[:400])))
    with pytest.raises(
        InputError, match=f"books has {held:,} tokens, but its share of the budget is {int(2.5 * held):,}"
    ):
        job(out, sources=sources, token_budget=10 * held - held % 2 * 2)
    written = job(out, sources=sources, token_budget=10 * held, allow_repeats=True, overwrite=True).manifest
    assert abs(written.sources[0].tokens / (2.5 * held) - 1) < 0.01
    uses = Counter(map(tuple, ids(out)))
    assert {uses[tuple(row)] for row in reference_ids(TEXTS[:400])} == {2, 3}


def test_without_a_budget_nothing_is_dropped_and_megatron_gets_a_blend(sources, out):
    job(out, sources=sources, format="megatron", shards=2)
    assert ids(out) == reference_ids(TEXTS) and run(["verify", str(out)]) == 0
    words = (out / "blend.txt").read_text().split()
    assert words[1::2] == [str(path.with_suffix("")) for path in sorted(out.glob("*.bin"))]
    weights = list(map(float, words[::2]))
    assert (sum(weights[:2]), sum(weights[2:])) == pytest.approx((1, 3))


def test_a_record_keeps_its_side_and_datasets_finds_the_splits(corpus, out, tmp_path):
    split = {"validation": 0.1, "probe": "5%"}
    outcome = job(out, inputs=corpus, split=split)
    sides = {name: ids(out / name) for name in outcome.splits}
    assert sorted(row for rows in sides.values() for row in rows) == sorted(reference_ids(TEXTS))
    assert 90 < len(sides["validation"]) < 150 and 40 < len(sides["probe"]) < 80
    loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")
    assert {name: rows["input_ids"][:] for name, rows in loaded.items()} == sides
    assert run(["verify", str(out), "--sample", "10"]) == 0

    texts = random.Random(0).sample(TEXTS * 2, 2 * len(TEXTS))
    job(again := tmp_path / "again", inputs=write_jsonl(tmp_path / "b.jsonl", texts), split=split)
    assert sorted(ids(again / "validation")) == sorted(sides["validation"] * 2)
    assert tokenize(corpus, out, "--split", "test=0.1", "--overwrite") == 5, "the old splits would overlap the new"


def test_records_with_one_key_stay_together(corpus, out):
    job(out, inputs=corpus, split="test=0.3", split_key="id", keep="id")
    train, test = (set(table(out / name)["id"].to_pylist()) for name in ("train", "test"))
    assert train and test and not train & test
    job(other := out.with_name("other"), inputs=corpus, split="test=0.3", split_key="id")
    assert ids(other / "test") == ids(out / "test") and "id" not in table(other / "test").schema.names


def test_a_sample_and_short_texts_are_in_the_balance(corpus, out, capsys):
    assert tokenize(corpus, out, "--sample", 0.5, "--min-length", 20) == 0
    totals, rows = manifest(out)["totals"], ids(out)
    assert min(map(len, rows)) >= 20 and 540 < totals["records"]["not_sampled"] < 660
    assert len(rows) + totals["records"]["not_sampled"] + totals["tokens"]["too_short"] == len(TEXTS)
    assert f"{totals['tokens']['too_short']} too short" in capsys.readouterr().out


@pytest.mark.parametrize("format", ["parquet", "megatron", "tfrecord"])
def test_an_output_is_converted_packed_and_split_without_tokenizing(corpus, out, tmp_path, format):
    job(out, inputs=corpus, format=format, shards=3)
    job(tmp_path / "flat", inputs=out, tokenizer="", format="bin")
    assert ids(tmp_path / "flat") == reference_ids(TEXTS)
    assert manifest(tmp_path / "flat")["id_type"] == "uint16" and manifest(out)["tokenizer"]["eos_id"] == EOS
    job(tmp_path / "same", inputs=out, format=format)
    assert table(tmp_path / "same") == table(out)
    job(tmp_path / "packed", inputs=out, tokenizer="", pack=64, shards=1, split="test=0.2")
    packed = [ids(tmp_path / "packed" / name) for name in ("train", "test")]
    assert all({len(row) for row in rows[:-1]} == {64} for rows in packed)
    assert sum(len(row) for rows in packed for row in rows) == sum(len(row) + 1 for row in reference_ids(TEXTS))
    assert run(["verify", str(tmp_path / "packed"), "--sample", "5"]) == run(["inspect", str(tmp_path / "flat")]) == 0


def test_outputs_are_mixed_unless_their_tokenizers_differ(corpus, out, tmp_path):
    job(first := tmp_path / "first", inputs=corpus, format="bin")
    mix = [{"name": "old", "inputs": first, "weight": 1}, {"name": "new", "inputs": corpus, "weight": 1}]
    written = job(out, sources=mix, token_budget=10_000, format="bin").manifest
    assert all(abs(source.tokens - 5000) < 150 for source in written.sources)
    model = json.loads(SAMPLE_TOKENIZER.read_text(encoding="utf-8"))
    model["model"]["merges"].pop()
    (tmp_path / "other.json").write_text(json.dumps(model))
    job(second := tmp_path / "second", inputs=corpus, format="bin", tokenizer=tmp_path / "other.json")
    for options in ({"inputs": [first, second], "tokenizer": ""}, {"inputs": second}):
        with pytest.raises(InputError, match="another tokenizer"):
            job(tmp_path / "refused", **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split": "train=0.1"}, "name of its own"),
        ({"split": ["a=0.6", "b=0.6"]}, "less than 1"),
        ({"split": "../a=0.1"}, "name of its own"),
        ({"token_budget": "lots"}, "such as 500M"),
        ({"sample": 10}, "share"),
        ({"task": "8/8"}, "from 0 to N-1"),
        ({"inputs": (), "sources": [{"name": "a", "inputs": "a", "wieght": 1}]}, "source 1: .*did you mean 'weight'"),
        ({"inputs": (), "sources": [{"name": "a", "inputs": "a"}] * 2}, "source 2: .*named 'a' too"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(ConfigError, match=words):
        tokenmill.TokenizeJob(**{"inputs": "in", "output": "out", **options})


def test_the_config_builds_a_mix_from_the_samples(repo_root, out, monkeypatch):
    monkeypatch.chdir(repo_root)
    assert run(["run", "configs/pretraining_mix.yaml", "--output", str(out)]) == run(["verify", str(out)]) == 0
    config = yaml.safe_load((repo_root / "configs" / "pretraining_mix.yaml").read_text())
    assert [source["name"] for source in manifest(out / "train")["sources"]] == [s["name"] for s in config["sources"]]
    assert {len(row) for row in ids(out / "train")} == {config["pack"]}
