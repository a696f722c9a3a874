import os
import pickle
import shutil

import pytest
from support.reading import json_lines, read, save

from tokenmill.errors import ConfigError, InputError
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks, plan_files
from tokenmill.formats.reading.read import read_chunk
from tokenmill.storage.files import Storage, StoredFile


def make(folder, *names):
    for name in names:
        save(folder / name, json_lines(name))


def test_files_come_once_and_in_name_order(tmp_path):
    make(tmp_path, "b.jsonl", "a.jsonl", "sub/c[1].jsonl", "README.md", "_SUCCESS", ".git/x", "._a.jsonl")
    wanted = ["a.jsonl", "b.jsonl", "sub/c[1].jsonl"]
    for inputs in (
        tmp_path,
        f"file://{tmp_path}/",
        tmp_path / "**/*.jsonl",
        [tmp_path / "sub/c[1].jsonl", tmp_path / "*.jsonl", tmp_path / "b.jsonl"],
        [tmp_path / "s*", tmp_path / "?.jsonl"],
    ):
        assert read(inputs).texts == wanted


def test_a_pattern_that_matches_files_and_folders_reads_both(tmp_path):
    make(tmp_path, "a.jsonl", "b/c.jsonl")
    assert read(tmp_path / "*").texts == ["a.jsonl", "b/c.jsonl"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, "in/a.jsonl", "elsewhere/b.jsonl")
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/circle").symlink_to(tmp_path / "in")
    assert read(tmp_path / "in").texts == ["in/a.jsonl", "elsewhere/b.jsonl"]
    (tmp_path / "in/gone.jsonl").symlink_to(tmp_path / "nothing")
    with pytest.raises(InputError, match="broken link"):
        read(tmp_path / "in")


def test_a_file_with_several_names_is_read_once(tmp_path, caplog):
    make(tmp_path, "data/m.jsonl", "data/n.jsonl")
    shutil.copy2(tmp_path / "data/n.jsonl", tmp_path / "data/o.jsonl")
    (tmp_path / "a.jsonl").symlink_to("data/m.jsonl")
    (tmp_path / "alias").symlink_to("data")
    (tmp_path / "z.jsonl").hardlink_to(tmp_path / "data/m.jsonl")
    for inputs in (tmp_path, tmp_path / "**/*.jsonl", list(tmp_path.iterdir())):
        assert read(inputs).values("source_file") == [f"{tmp_path}/data/{name}.jsonl" for name in "mno"]
    [warning] = caplog.messages
    assert f"a.jsonl is another name for {tmp_path}/data/m.jsonl" in warning and "4 more" in warning


@pytest.mark.parametrize("pattern", ["", "*", "**/*.jsonl"])
def test_outputs_below_the_input_are_not_read_back(tmp_path, pattern):
    make(tmp_path, "a.jsonl", "ours/part-00000-000.jsonl", "theirs/out.jsonl", "theirs/__meta__/rejects/0.jsonl")
    make(tmp_path, "theirs/corpus.jsonl", "theirs/part-2024-001.jsonl")
    save(tmp_path / "theirs/__meta__/manifest.json", '{"shards": [{"files": [{"name": "out.jsonl", "checksum": ""}]}]}')
    files = list_inputs(tmp_path / pattern, Storage(), output=tmp_path / "ours")
    assert [file.url for file in files] == [
        f"{tmp_path}/{name}.jsonl" for name in ("a", "theirs/corpus", "theirs/part-2024-001")
    ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nothing.jsonl", "no such file"),
        ("*.parquet", "no file matches"),
        ("empty", "holds no data files"),
        ("mixed", r"notes\.docx: its name does not say"),
        ("pipe.jsonl", "a pipe"),
    ],
)
def test_an_input_that_gives_nothing_is_an_error(tmp_path, name, cause):
    make(tmp_path, "good.jsonl", "empty/README.md", "mixed/a.jsonl", "mixed/notes.docx")
    os.mkfifo(tmp_path / "pipe.jsonl")
    with pytest.raises(InputError, match=cause):
        read([tmp_path / "good.jsonl", tmp_path / name])


def test_a_saved_dataset_without_what_map_left_beside_it(tmp_path):
    import datasets

    texts = [f"text {number}" for number in range(30)]
    splits = {"test": datasets.Dataset.from_dict({"text": ["t"]}), "train": datasets.Dataset.from_dict({"text": texts})}
    datasets.DatasetDict(splits).save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"text": "mapped"})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    assert read(tmp_path / "train").texts == texts
    with pytest.raises(InputError, match=r"several splits: test .*, train "):
        read(tmp_path)
    next(tmp_path.glob("train/data-00001*")).unlink()
    with pytest.raises(InputError, match=r"data-00001.*missing"):
        read(tmp_path)


def test_later_files_move_no_earlier_chunk(tmp_path):
    make(tmp_path, "b.jsonl", "c.jsonl", "a.jsonl")
    late, *early = list_inputs(tmp_path, Storage())
    *kept, added = plan_files([*early, late], ReadOptions(), arrivals=[2, 1]).chunks
    assert kept == plan_files(early, ReadOptions()).chunks
    assert [piece.file for piece in added.pieces] == [late]


@pytest.mark.parametrize(("change", "cause"), [(os.unlink, "was removed"), (lambda path: save(path, "{"), "changed")])
def test_a_file_that_changes_after_planning_is_an_error(tmp_path, change, cause):
    make(tmp_path, "a.jsonl")
    plan = plan_chunks(tmp_path, ReadOptions(on_error="skip"))
    change(tmp_path / "a.jsonl")
    with pytest.raises(InputError, match=cause):
        list(read_chunk(plan.chunks[0], plan.reading))


def test_a_plan_of_100_000_files_is_small(tmp_path):
    make(tmp_path, *(f"{number}.jsonl" for number in range(8)))
    files = list_inputs(tmp_path, Storage())
    files += [StoredFile(f"/corpus/shard-{number:06d}.jsonl", 1000, "1" * 19) for number in range(100_000)]
    plan = plan_files(files, ReadOptions())
    assert [piece.file for chunk in plan.chunks for piece in chunk.pieces] == files
    assert 16 <= len(plan.chunks) <= 100
    assert len(pickle.dumps(plan)) < 100 * len(files)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "rot13"},
        {"keep_type": ("id=int64",)},
        {"keep": ("id",), "keep_type": ("id=date",)},
        {"csv_delimiter": ";;"},
        {"max_record_size": "3GB"},
        {"max_rejected": 5},
        {"keep_blank_lines": True, "text_unit": "file"},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ConfigError):
        ReadOptions(**options)


def test_brackets_in_the_name_of_the_working_folder_are_no_pattern(tmp_path, monkeypatch):
    save(tmp_path / "run1" / "a.jsonl", json_lines("another folder's"))
    monkeypatch.chdir(save(tmp_path / "run[1]" / "a.jsonl", json_lines("meant")).parent)
    assert read("*.jsonl").texts == read("[ab].jsonl").texts == ["meant"]
    assert read("../run[0-9]/*.jsonl").texts == ["another folder's"]
