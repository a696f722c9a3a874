"""Compares what each reader makes of the shards of write_cases.py with the rows that went in. It needs no tokenmill.

python read_cases.py FOLDER READER...
"""

import functools
import pickle
import sys
from importlib.metadata import version
from pathlib import Path


def by_column(names, rows):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def read_duckdb(path):
    import duckdb

    relation = duckdb.read_parquet(path)
    return by_column(relation.columns, relation.fetchall())


def read_pyarrow(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pydict()


def read_polars(path):
    import polars

    return polars.read_parquet(path).to_dict(as_series=False)


def read_fastparquet(path):
    import fastparquet

    frame = fastparquet.ParquetFile(path).to_pandas()
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@functools.cache
def spark():
    from pyspark.sql import SparkSession

    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def read_spark(path):
    frame = spark().read.parquet(path)
    return by_column(frame.columns, frame.collect())


def main(folder, readers):
    cases, failures = sorted(folder.glob("*.pickle")), 0
    assert cases, f"no cases in {folder}"
    for reader in readers:
        for case in cases:
            expected, found = pickle.loads(case.read_bytes()), {}
            for shard in sorted(case.with_suffix("").glob("*.parquet")):
                for name, values in globals()[f"read_{reader}"](str(shard)).items():
                    found.setdefault(name, []).extend(values)
            if wrong := [name for name in expected | found if found.get(name) != expected.get(name)]:
                failures += 1
                print(f"{reader} misreads {', '.join(wrong)} in {case.stem}")
        print(f"{reader} {version('pyspark' if reader == 'spark' else reader)}: {len(cases)} cases read")
    sys.exit(f"{failures} were wrong" if failures else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
