"""Time tokenmill beside its peers, and print Markdown tables."""

import argparse
import importlib
import pkgutil
import tempfile
from pathlib import Path

from benchmarks.harness import Bench

HERE = Path(__file__).parent


def main() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(HERE)]) if not module.ispkg]
    areas = [name for name in modules if "\ndef run(bench" in (HERE / f"{name}.py").read_text()]
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("areas", nargs="+", choices=[*areas, "all"])
    parser.add_argument(
        "--corpora", type=Path, required=True, help="the folder of text, which the area `corpora` fills"
    )
    parser.add_argument("--quick", action="store_true", help="tiny samples: shows that the benchmark runs, no more")
    arguments = parser.parse_args()
    for area in areas if "all" in arguments.areas else arguments.areas:
        with tempfile.TemporaryDirectory(prefix="tokenmill-benchmark-") as scratch:
            bench = Bench(arguments.corpora.resolve(), arguments.quick, Path(scratch))
            importlib.import_module(f"benchmarks.{area}").run(bench)


if __name__ == "__main__":
    main()
