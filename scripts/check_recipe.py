"""Run one recipe of docs/ray-and-spark.md in a new folder, and check what it wrote. Use scripts/test-recipes."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import tokenizers

ROOT = Path(__file__).resolve().parents[1]


def start_ray() -> str:
    # Or Ray would report its use, ask a cloud about accelerators, and look for an outside route to learn its address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", TPU_SKIP_MDS_QUERY="1", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
    return ray.__version__


def start_spark() -> str:
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    from pyspark.sql import SparkSession

    return SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate().version


def main(engine: str) -> None:
    if "TOKENMILL_ISOLATED" not in os.environ:
        sys.exit("run this through scripts/test-recipes, which shuts the network off")
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/ray-and-spark.md").read_text(), re.DOTALL | re.MULTILINE
    )
    [recipe] = [block for block in blocks if f'"out/{engine}"' in block]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("samples").symlink_to(ROOT / "samples")
        version = {"ray": start_ray, "spark": start_spark}[engine]()
        exec(recipe, {})
        rows = pq.read_table(f"out/{engine}").to_pylist()

    reference = tokenizers.Tokenizer.from_file(str(ROOT / "samples/tokenizer.json"))
    records = [json.loads(line) for path in ROOT.glob("samples/corpus/*") for line in path.read_bytes().splitlines()]
    eos = reference.token_to_id("<|endoftext|>")
    expected = sorted((record["id"], [*reference.encode(record["text"]).ids, eos]) for record in records)
    if sorted((row["id"], row["input_ids"]) for row in rows) != expected:
        sys.exit(f"{engine} {version}: the ids differ from those of the tokenizers library")
    print(f"{engine} {version}: {len(rows)} rows, with the ids of the tokenizers library")


if __name__ == "__main__":
    main(sys.argv[1])
