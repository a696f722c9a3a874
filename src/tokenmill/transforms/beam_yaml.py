"""The transforms that Beam YAML makes in its own way: jobs from a config, and `error_handling` for `with_rejects`."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import Row
from apache_beam.typehints.row_type import RowTypeConstraint

from tokenmill.config import CountJob, TokenizeJob, TrainJob, VocabJob
from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import Reject
from tokenmill.transforms.jobs import BuildVocabFromFiles, CompareTokenizers, TokenizeFiles, TrainTokenizerFromFiles
from tokenmill.transforms.passages import CutPassages
from tokenmill.transforms.read_corpus import ReadCorpus
from tokenmill.transforms.schemas import row_fields
from tokenmill.transforms.tokenize import Tokenize

PROVIDERS = str(files("tokenmill.transforms") / "providers.yaml")
"""The file that a YAML pipeline includes to get tokenmill's transforms."""


def tokenize_files(**config: Any) -> TokenizeFiles:
    return TokenizeFiles(TokenizeJob.from_mapping(config))


def build_vocab_from_files(**config: Any) -> BuildVocabFromFiles:
    return BuildVocabFromFiles(VocabJob.from_mapping(config))


def train_tokenizer_from_files(**config: Any) -> TrainTokenizerFromFiles:
    return TrainTokenizerFromFiles(TrainJob.from_mapping(config))


def compare_tokenizers(**config: Any) -> CompareTokenizers:
    return CompareTokenizers(CountJob.from_mapping(config))


def read_corpus(error_handling: Mapping[str, str] | None = None, **config: Any) -> beam.PTransform[Any, Any]:
    transform = ReadCorpus(**config)
    return transform if error_handling is None else _WithErrors(transform, error_handling)


def tokenize(error_handling: Mapping[str, str] | None = None, **config: Any) -> beam.PTransform[Any, Any]:
    transform = Tokenize(**config)
    return transform if error_handling is None else _WithErrors(transform, error_handling)


def cut_passages(error_handling: Mapping[str, str] | None = None, **config: Any) -> beam.PTransform[Any, Any]:
    transform = CutPassages(**config)
    return transform if error_handling is None else _WithErrors(transform, error_handling)


class _WithErrors(beam.PTransform[Any, Any]):
    """A bad row is given whole, as Beam's own transforms give it. Any other bad record is given as its text."""

    def __init__(self, transform: ReadCorpus | Tokenize, error_handling: Mapping[str, str]) -> None:
        super().__init__()
        if list(error_handling) != ["output"] or error_handling["output"] == "good":
            raise ConfigError("error_handling takes only output, a name other than 'good' for the bad records")
        self._transform, self._output = transform, error_handling["output"]

    def expand(self, records: Any) -> Any:
        good, bad = records | self._transform.with_rejects()
        given = row_fields(getattr(records, "element_type", None))
        element: Any = RowTypeConstraint.from_fields(list(given.items())) if given else str
        error = RowTypeConstraint.from_fields([("element", element), ("msg", str), ("file", str), ("position", int)])
        return {"good": good, self._output: bad | "AsRows" >> beam.Map(_as_row, bool(given)).with_output_types(error)}


def _as_row(reject: Reject, is_row: bool) -> Row:
    element = reject.element if is_row else reject.raw.decode(errors="backslashreplace")
    return Row(element=element, msg=reject.reason, file=reject.file, position=reject.position)
