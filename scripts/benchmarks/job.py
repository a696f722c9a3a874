"""The whole `tokenmill tokenize` command, start-up included, beside what people run instead."""

import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.harness import MB, TOKENMILL, Bench, Table, Timing, peer_python, time_command
from benchmarks.popular import tokenizer_file

PEERS_SCRIPT = Path(__file__).with_name("job_peers.py")
PEER_REQUIREMENTS = {
    "datatrove": ("datatrove", "tokenizers<1", "orjson", "regex", "xxhash"),
    "gigatoken": ("gigatoken", "pyarrow", "numpy"),
}
SLOW_PEER_MB = 20
FILE_MB = 35
LINUX_MB = 1000
PROSE = ("en", "multi", "zh")


def run(bench: Bench) -> None:
    gpt2 = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    llama = str(tokenizer_file("Llama 3.1"))
    megabytes = 2 if bench.quick else None
    linux = _in_files(bench, [bench.sample("code", 4) if bench.quick else _linux(bench)], FILE_MB)
    prose = _in_files(bench, [bench.sample(name, megabytes) for name in PROSE], FILE_MB)
    mixed = _in_files(bench, [bench.sample(name, megabytes) for name in ("en", "code")], FILE_MB)
    small = _in_files(bench, [bench.sample("en", 0.1 if bench.quick else 1)], FILE_MB)
    time_command([*TOKENMILL, "warm", "--tokenizer", gpt2, "--tokenizer", llama])
    _against_gigatoken(bench, {"GPT-2": gpt2, "Llama 3": llama}, {"Linux": linux, "prose": prose})
    datatrove_seconds = _against_others(bench, gpt2, mixed, small)
    _first_runs(bench, gpt2, small, linux, datatrove_seconds)
    _scaling(bench, gpt2, linux, mixed, small)


def _against_gigatoken(bench: Bench, models: dict[str, str], corpora: dict[str, list[Path]]) -> None:
    table = Table("The whole command on text that does not repeat, two workers")
    for model, spec in models.items():
        for corpus, files in corpora.items():
            runs = {
                "ids": lambda spec=spec, files=files: _ours(bench, files, spec, "--offsets", "none"),
                "offsets": lambda spec=spec, files=files: _ours(bench, files, spec),
                "pair": lambda spec=spec, files=files: _ours(bench, files, spec, "--format", "megatron", "--shards", 1),
                "script": lambda spec=spec, files=files: _peer(bench, "gigatoken", spec, files),
                "megatron": lambda spec=spec, files=files: _peer(bench, "megatron", spec, files),
            }
            # In turns, so that a slow spell of the machine falls on all alike.
            rounds = [{name: once() for name, once in runs.items()} for _ in range(1 if bench.quick else 3)]
            rate = {name: max(_rate(files, timings[name]) for timings in rounds) for name in runs}
            case = f"{model}, {corpus}, {_megabytes(files):.0f} MB"
            table.compare(f"{case}, ids only", rate["ids"], "gigatoken script", rate["script"], target=2)
            table.compare(f"{case}, offsets", rate["offsets"], "the same, ids only", rate["script"], target=1.5)
            table.compare(f"{case}, one Megatron pair", rate["pair"], "Megatron's fast way", rate["megatron"], target=2)
            table.measure(f"{case}, largest process", rounds[0]["offsets"].peak_mib, unit="MiB", at_most=1024)


def _against_others(bench: Bench, gpt2: str, files: list[Path], small: list[Path]) -> float:
    """Returns datatrove's time for the small input."""
    table = Table("The whole command beside datasets and datatrove: GPT-2, two workers")
    ours, peer_small = _rate(files, _ours(bench, files, gpt2)), {}
    for peer, does, target in (
        ("datasets", "datasets.map, same columns", 20),
        ("datatrove", "datatrove, ids only", 15),
    ):
        seconds, peer_small[peer] = _slow_peer_seconds(bench, peer, gpt2, small, _megabytes(files))
        case = f"en + code, {_megabytes(files):.0f} MB, offsets"
        table.compare(case, ours, does, _megabytes(files) / seconds, target=target)
    seconds = min(_ours(bench, small, gpt2).seconds for _ in range(2))
    case = f"{_megabytes(small):.1f} MB, offsets"
    table.compare(case, seconds, "datatrove", peer_small["datatrove"], unit="s", target=1, lower_is_better=True)
    table.measure("`tokenize --help`", time_command([*TOKENMILL, "tokenize", "--help"]).seconds, unit="s")
    print(
        f"\ndatasets.map and datatrove ran on {_megabytes(small):.1f} MB and on a sample; their time for the whole "
        "input is the line through those two points, so their start-up is counted once."
    )
    return peer_small["datatrove"]


def _first_runs(bench: Bench, gpt2: str, small: list[Path], large: list[Path], datatrove_seconds: float) -> None:
    def first(inputs: list[Path]) -> float:
        return _ours(bench, inputs, gpt2, env={"NUMBA_CACHE_DIR": str(bench.new_folder())}).seconds

    table = Table("With nothing compiled yet: GPT-2 with offsets, two workers")
    case = f"{_megabytes(small):.1f} MB"
    table.compare(case, first(small), "datatrove", datatrove_seconds, unit="s", target=0.33, lower_is_better=True)
    lost = first(large) - _ours(bench, large, gpt2).seconds
    table.measure(f"{_megabytes(large):.0f} MB, time lost to compiling", lost, unit="s", at_most=8)


def _scaling(bench: Bench, gpt2: str, linux: list[Path], mixed: list[Path], small: list[Path]) -> None:
    table = Table("Two workers against one, with offsets")
    # Each input keeps one worker busy for some seconds, so that start-up is not most of the result.
    inputs = {
        gpt2: linux,
        "google-bert/bert-base-uncased": linux,
        "google-t5/t5-small": linux,
        "whitespace": linux,
        "jieba": [bench.sample("zh"), bench.sample("multi")],
        "moses:en": mixed[:4],
    }
    for name, files in ({"moses:en": small} if bench.quick else inputs).items():
        spec = hf_hub_download(name, "tokenizer.json") if name != gpt2 and "/" in name else name
        _ours(bench, files[:1], spec)  # compiles
        two, one = (_ours(bench, files, spec, workers=workers) for workers in (2, 1))
        case = f"{'GPT-2' if name == gpt2 else name}, {_megabytes(files):.0f} MB"
        table.compare(case, _rate(files, two), "one worker", _rate(files, one), target=1.8)


def _linux(bench: Bench) -> Path:
    """The first gigabyte of the Linux sources in Debian 12, with a record for each distinct file."""
    if (path := bench.corpora / "linux.jsonl").exists():
        return path
    folder, seen = bench.new_folder(), set()
    subprocess.run(["apt-get", "--quiet=2", "download", "linux-source-6.1"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(folder.iterdir()), folder / "package"], check=True)
    with tarfile.open(next(folder.rglob("*.tar.xz")), "r|xz") as members, (folder / path.name).open("wb") as lines:
        for member in members:
            content = members.extractfile(member).read() if member.isfile() else b""
            if content and hash(content) not in seen:
                seen.add(hash(content))
                record = {"id": member.name, "text": content.decode(errors="ignore")}
                lines.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            if lines.tell() >= LINUX_MB * MB:
                break
    shutil.move(folder / path.name, path)
    return path


def _ours(
    bench: Bench, inputs: Sequence[Path], tokenizer: str, *flags: object, workers: int = 2, env: dict | None = None
) -> Timing:
    command = [*TOKENMILL, "tokenize", *inputs, "--tokenizer", tokenizer, "--workers", workers, *flags]
    return _in_new_folder(bench, lambda output: time_command([*command, "--output", output], env))


def _peer(bench: Bench, peer: str, tokenizer: str, inputs: Sequence[Path]) -> Timing:
    home = "gigatoken" if peer == "megatron" else peer
    python = peer_python(home, *PEER_REQUIREMENTS[home]) if home in PEER_REQUIREMENTS else sys.executable
    command = [python, "-P", PEERS_SCRIPT, peer, tokenizer]
    return _in_new_folder(bench, lambda output: time_command([*command, output, *inputs]))


def _in_new_folder(bench: Bench, command: Callable[[Path], Timing]) -> Timing:
    timing = command(output := bench.new_folder())
    shutil.rmtree(output)
    return timing


def _slow_peer_seconds(
    bench: Bench, peer: str, tokenizer: str, small: Sequence[Path], megabytes: float
) -> tuple[float, float]:
    """Its time for `megabytes`, worked out from two smaller runs; and its time for `small`."""
    halves = [bench.sample(name, (2 if bench.quick else SLOW_PEER_MB) / 2) for name in ("en", "code")]
    sample = _in_files(bench, halves, FILE_MB)
    longer = _peer(bench, peer, tokenizer, sample).seconds
    shorter = min(_peer(bench, peer, tokenizer, small).seconds for _ in range(2))
    per_megabyte = (longer - shorter) / (_megabytes(sample) - _megabytes(small))
    return shorter + per_megabyte * (megabytes - _megabytes(small)), shorter


def _in_files(bench: Bench, sources: Sequence[Path], megabytes: float) -> list[Path]:
    """The sources cut into files in a folder of their own, since the peers share out whole files."""
    folder, files = bench.new_folder(), []
    for source in sources:
        with source.open("rb") as lines:
            while content := lines.read(int(megabytes * MB)) + lines.readline():
                files.append(folder / f"{len(files):03d}.jsonl")
                files[-1].write_bytes(content)
    return files


def _megabytes(files: Sequence[Path]) -> float:
    return sum(file.stat().st_size for file in files) / MB


def _rate(files: Sequence[Path], timing: Timing) -> float:
    return _megabytes(files) / timing.seconds
