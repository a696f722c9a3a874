"""Chats to masked rows beside `apply_chat_template`, and whole packing beside TRL, each on one core.

The templates and the peers come from the trl package. To use a Python that has trl and torch already, name it in
TRL_PYTHON. CHAT_TOKENIZER names the tokenizer: by default SmolLM2's, whose control tokens Qwen's templates share.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import MB, Bench, Table, peer_python

TEMPLATES = ("smollm2", "qwen2_5", "qwen3", "llama3_1", "gptoss")
KINDS = ("plain", "tools", "new schemas")
ROW = 4096
ONE_CORE = {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def make_chats(texts: list[str], kind: str) -> Iterator[dict]:
    """One to four exchanges of about 800 characters.

    Unless the chats are plain, each has a tool with its own name and description, and calls it. With "new schemas",
    its parameter has its own name too, which is the worst case for a template that looks inside tools.
    """
    rng, text, at = random.Random(0), "\n".join(texts), 0

    def say(role: str, least: int, most: int) -> dict:
        nonlocal at
        start, at = at, at + rng.randint(least, most)
        return {"role": role, "content": text[start:at].strip() or "-"}

    while at < len(text) - 10_000:
        chat = {"messages": [say("system", 40, 200)] if rng.random() < 0.5 else []}
        for _ in range(rng.randint(1, 4)):
            chat["messages"] += [say("user", 40, 400), say("assistant", 100, 1100)]
        if kind != "plain":
            key = f"query_{at}" if kind == "new schemas" else "query"
            name, about, query = f"find_{at}", say("", 40, 120)["content"], say("", 10, 40)["content"]
            schema = {"type": "object", "properties": {key: {"type": "string", "description": about}}}
            chat["tools"] = [
                {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
            ]
            call = {"type": "function", "function": {"name": name, "arguments": {key: query}}}
            chat["messages"][-1:-1] = [{"role": "assistant", "content": "", "tool_calls": [call]}, say("tool", 50, 500)]
        yield chat


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _peer(folder: str, tokenizer: str) -> None:
    """Runs in the peers' Python, and prints seconds for each byte or token."""
    import datasets
    import transformers
    import trl
    from trl.data_utils import pack_dataset

    datasets.disable_progress_bars()
    model, found = transformers.AutoTokenizer.from_pretrained(tokenizer), {}
    templates = Path(trl.__file__).parent / "chat_templates"
    for kind in KINDS:
        lines = Path(folder, f"{kind}.jsonl").read_bytes().splitlines()[:300]
        for name in TEMPLATES:
            options = {"chat_template": (templates / f"{name}_training.jinja").read_text(), "return_dict": True}

            def work(lines: list[bytes] = lines, options: dict = options) -> None:
                for chat in map(json.loads, lines):
                    model.apply_chat_template(
                        chat["messages"], tools=chat.get("tools"), return_assistant_tokens_mask=True, **options
                    )

            work(lines[:20])
            found[f"{name} {kind}"] = cpu_seconds(work) / sum(map(len, lines))
    rows = datasets.Dataset.from_file(f"{folder}/rows.arrow", in_memory=True)
    packed = []
    found["packing"] = cpu_seconds(lambda: packed.append(pack_dataset(rows, ROW)))
    print(json.dumps({**found, "rows": len(packed[0]), "templates": str(templates)}))


def run(bench: Bench) -> None:
    import pyarrow as pa

    import tokenmill
    from tokenmill.rows.builder import ExampleBuilder
    from tokenmill.rows.packing_whole import WholePacker

    spec = os.environ.get("CHAT_TOKENIZER", "HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer, texts = tokenmill.load(spec), bench.texts("en", 12 if bench.quick else 60)
    batches, sizes = {}, {}
    for kind in KINDS:
        chats = list(make_chats(texts[: len(texts) // 8] if kind == "new schemas" else texts, kind))
        sizes[kind] = (bench.scratch / f"{kind}.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
        columns = {name: [json.dumps(chat[name]) for chat in chats] for name in chats[0]}
        batches[kind] = pa.table(columns).to_batches(1000)
    rows = list(ExampleBuilder.from_keywords(tokenizer, chat_column="messages", max_length=ROW).build(batches["plain"]))
    with pa.ipc.new_stream(str(bench.scratch / "rows.arrow"), rows[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(rows))

    python = os.environ.get("TRL_PYTHON") or peer_python("trl", "trl", "torch")
    environment = {**os.environ, **ONE_CORE, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [python, "-m", "benchmarks.chats", bench.scratch, spec]
    theirs = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

    table = Table("Chats: JSON text to ids and labels, on one core, with a warm cache of words")
    for kind in KINDS:
        for name in TEMPLATES:
            template = f"{theirs['templates']}/{name}.jinja"
            builder = ExampleBuilder.from_keywords(tokenizer, chat_column="messages", chat_template=template)
            deque(builder.build([batches[kind][0][:20]]), 0)  # as for the peer
            run = builder.start()
            seconds = cpu_seconds(partial(deque, run.build(batches[kind]), 0))
            # The peer makes one row of each chat, even where the template rewrites earlier turns.
            case = f"{name}, {kind}, {run.counts.rows / run.counts.documents:.1f} rows a chat"
            speeds = sizes[kind] / MB / seconds, 1 / MB / theirs[f"{name} {kind}"]
            table.compare(case, speeds[0], "apply_chat_template with masks", speeds[1], target=40)

    packer, packed = WholePacker(ROW, rows[0].schema.names), []
    seconds = cpu_seconds(lambda: packed.extend([*map(packer.add, rows), packer.take(packer.waiting)]))
    tokens = sum(len(batch["input_ids"].flatten()) for batch in rows)
    table = Table(f"Whole packing into rows of {ROW:,}")
    speeds = tokens / MB / seconds, tokens / MB / theirs["packing"]
    table.compare("speed", speeds[0], "TRL's pack_dataset", speeds[1], unit="M tokens/s", target=10)
    fills = [100 * tokens / ROW / count for count in (sum(map(len, filter(None, packed))), theirs["rows"])]
    table.compare("fill rate", fills[0], "TRL's pack_dataset", fills[1], unit="%", target=1)


if __name__ == "__main__":
    _peer(*sys.argv[1:])
