import pyarrow.parquet as pq
import pytest
from support.jobs import checksums, tokenize

from tokenmill import Vocab
from tokenmill.cli.main import run


@pytest.fixture(autouse=True)
def in_repository(repo_root, monkeypatch):
    monkeypatch.chdir(repo_root)


def test_the_example_config_is_its_flags(tmp_path):
    assert run(["run", "configs/tokenize.yaml", "--output", str(tmp_path / "config")]) == 0
    assert tokenize("samples/corpus", tmp_path / "flags", "--keep", "id") == 0
    assert pq.read_table(tmp_path / "config").equals(pq.read_table(tmp_path / "flags"))
    assert pq.read_table(tmp_path / "config").num_rows == 30


def test_a_further_column_takes_its_options_from_a_flag_as_from_a_config(tmp_path):
    pairs = ["samples/examples/translations.jsonl", "--tokenizer", "whitespace"]
    assert run(["vocab", *pairs, "--text-column", "zh", "--output", str(tmp_path / "zh")]) == 0
    pairs += ["--text-column", "en", "--output", str(tmp_path / "out")]
    assert run(["tokenize", *pairs, "--extra-columns", "zh={tokenizer: "]) == 2
    assert run(["tokenize", *pairs, "--extra-columns", "zh=jieba", "--extra-columns", "zh=whitespace"]) == 2
    assert run(["tokenize", *pairs, "--extra-columns", f"zh={{tokenizer: whitespace, vocab: {tmp_path}/zh}}"]) == 0
    ids = pq.read_table(tmp_path / "out")["zh_input_ids"].to_pylist()
    assert Vocab.load(tmp_path / "zh" / "vocab.json").to_tokens(ids[0]) == ["磨坊在河边。"]


def test_a_config_saved_on_windows_is_the_same(repo_root, tmp_path):
    text = (repo_root / "configs" / "tokenize.yaml").read_text()
    (tmp_path / "job.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(["run", str(tmp_path / "job.yaml"), "--output", str(tmp_path / "saved")]) == 0
    assert run(["run", "configs/tokenize.yaml", "--output", str(tmp_path / "clean")]) == 0
    assert checksums(tmp_path / "saved") == checksums(tmp_path / "clean")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tokeniser: x", "unknown option 'tokeniser'; did you mean 'tokenizer'?"),
        ("offsets: chars", "offsets must be one of"),
        ("pack: lots", "pack has the wrong type"),
        ("keep: [[id]]", "keep has the wrong type"),
        ("output: twice", "'output' is given 2 times"),
        ("job: tokenise", "job must be one of"),
        ("storage_option: secret=hunter2: [", "line 3: not valid YAML"),
    ],
)
def test_a_mistake_is_named(tmp_path, capsys, line, words):
    (tmp_path / "job.yaml").write_text(f"inputs: in\noutput: out\n{line}\n")
    assert run(["run", str(tmp_path / "job.yaml")]) == 2
    error = capsys.readouterr().err
    assert "job.yaml" in error and words in error and "hunter2" not in error


@pytest.mark.parametrize("name", ["010", "2024_01", "12:30", "1.50", "NO", "2024-01-31", "2024-13-45"])
def test_a_name_stays_as_it_is_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text(f'{{"text": "a", "{name}": 1}}\n')
    lines = ["inputs: in.jsonl", "tokenizer: whitespace", f"output: {name}", f"keep: [{name}]", "max_length: 1_000"]
    (tmp_path / "job.yaml").write_text("\n".join([*lines, "revision:"]))
    assert run(["run", "job.yaml"]) == 0
    assert pq.read_table(tmp_path / name)[name].to_pylist() == [1]
