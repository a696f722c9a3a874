import pyarrow.parquet as pq
import pytest
from support.jobs import checksums, tokenize

from tokenmill.cli.main import run


@pytest.fixture(autouse=True)
def in_repository(repo_root, monkeypatch):
    monkeypatch.chdir(repo_root)


def test_the_example_config_is_its_flags(tmp_path):
    assert run(["run", "configs/tokenize.yaml", "--output", str(tmp_path / "config")]) == 0
    assert tokenize("samples/corpus", tmp_path / "flags", "--keep", "id") == 0
    assert pq.read_table(tmp_path / "config").equals(pq.read_table(tmp_path / "flags"))
    assert pq.read_table(tmp_path / "config").num_rows == 30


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
        ("keep: [no]", "keep has the wrong type"),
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
