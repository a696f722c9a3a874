from pathlib import Path

import pytest
from support.jobs import reference_ids

import tokenmill
from tokenmill.cli.main import run


@pytest.mark.parametrize("name", ["parquet", "tfrecord", "megatron"])
def test_an_output_of_format_version_1_still_opens(name):
    """These folders stand for users' data. Never write them again to make this pass."""
    folder = Path(__file__).parent / "version_1" / name
    assert run(["verify", str(folder)]) == 0
    assert tokenmill.read_output(folder).read_all()["input_ids"].to_pylist() == reference_ids(["The mill", "naïve 🦊"])
