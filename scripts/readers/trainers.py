"""Has trainers' own code read jobs' outputs, and runs the manual's recipes for torch and Grain.

python trainers.py FOLDER
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import tokenizers

import tokenmill

ROOT = Path(__file__).parents[2]
TOKENIZER = str(ROOT / "samples" / "tokenizer.json")


def job(folder: Path, **options: object) -> Path:
    inputs = [str(ROOT / "samples" / "corpus")]
    values = {"inputs": inputs, "tokenizer": TOKENIZER, "output": str(folder), "append_eos": True, **options}
    tokenmill.run_tokenize(tokenmill.TokenizeJob.from_mapping(values))
    return folder


def documents() -> list[list[int]]:
    library = tokenizers.Tokenizer.from_file(TOKENIZER)
    library.encode_special_tokens = True
    lines = [line for path in sorted(ROOT.glob("samples/corpus/*.jsonl")) for line in path.read_bytes().splitlines()]
    return [[*library.encode(json.loads(line)["text"]).ids, library.token_to_id("<|endoftext|>")] for line in lines]


def megatron(folder: Path, expected: list[list[int]]) -> None:
    import torch

    # Importing Megatron's models names this, which new releases of torch lack. Its reader makes no use of it.
    vars(torch.jit).setdefault("script", lambda function: function)
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    for id_type in ("uint16", "int32"):
        prefixes = sorted(job(folder / id_type, format="megatron", id_type=id_type, shards=3).glob("*.idx"))
        assert len(prefixes) == 3
        pairs = [IndexedDataset(str(prefix.with_suffix(""))) for prefix in prefixes]
        assert [pair[row].tolist() for pair in pairs for row in range(len(pair))] == expected


def nanotron(folder: Path, expected: list[list[int]]) -> None:
    from datatrove.utils.dataset import DatatroveFolderDataset

    for id_type, size in (("uint16", 2), ("uint32", 4)):
        out = job(folder / id_type, format="nanotron", id_type=id_type, shards=1)
        samples = DatatroveFolderDataset(str(out), seq_len=15, token_size=size, return_positions=True)
        ids = np.concatenate(expected)
        assert len(samples) == len(ids) // 16
        starts = set(np.cumsum([len(document) for document in expected]).tolist())
        for number in range(len(samples)):
            sample = samples[number]
            assert sample["input_ids"].tolist() == ids[16 * number : 16 * number + 16].tolist()
            restarts = [at == 0 or 16 * number + at in starts for at in range(16)]
            assert (sample["positions"] == 0).tolist() == restarts


def olmo(folder: Path, expected: list[list[int]]) -> None:
    from olmo_core.data.utils import iter_document_indices, load_array_slice

    [path] = job(folder, format="bin", shards=1).glob("*.bin")
    bounds = iter_document_indices(str(path), eos_token_id=expected[0][-1], dtype=np.uint16)
    assert [load_array_slice(str(path), start, end, np.uint16).tolist() for start, end in bounds] == expected


def recipes(folder: Path, expected: list[list[int]]) -> None:
    """The manual's code is run as it stands, and then asked for equal shares and an exact resume."""
    from torch.utils.data import DataLoader

    shutil.copytree(ROOT / "samples", folder / "samples")
    os.chdir(folder)
    job(Path("out/packed"), format="bin", pack=32, drop_remainder=True)
    ids = np.concatenate(expected)
    packed = sorted(ids[: len(ids) // 32 * 32].reshape(-1, 32).tolist())
    page = (ROOT / "docs" / "output-formats.md").read_text(encoding="utf-8")
    for_torch, for_grain = re.findall(r"<!-- not run: scripts/check-readers.*?```python\n(.*?)```", page, re.DOTALL)

    def run(code: str, rank: int) -> dict:
        exec(code, names := {"rank": rank, "world_size": 2})
        return names

    def rows_of(batches: object) -> list[list[int]]:
        return [row for batch in batches for row in batch["input_ids"].tolist()]

    for code, name in ((for_torch, "loader"), (for_grain, "batches")):
        first, second = (rows_of(run(code, rank)[name]) for rank in range(2))
        assert len(first) == len(second) > len(packed) // 2 - 8
        assert all(row in packed for row in first + second)
        assert not any(row in second for row in first)

    names = run(for_torch, 0)
    spawned = DataLoader(names["rows"], 4, sampler=names["sampler"], num_workers=1, multiprocessing_context="spawn")
    assert rows_of(spawned) == rows_of(DataLoader(names["rows"], 4, sampler=names["sampler"]))

    before, after = (iter(run(for_grain, 0)["batches"]) for _ in range(2))
    next(before)
    after.set_state(before.get_state())
    assert rows_of(after) == rows_of(before) != []


if __name__ == "__main__":
    for check in (megatron, nanotron, olmo, recipes):
        check(Path(sys.argv[1]).absolute() / check.__name__, documents())
        print(f"{check.__name__}: as expected")
