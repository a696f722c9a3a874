"""Save a vocabulary or a trained tokenizer."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenmill.counting.keys import escape
from tokenmill.counting.results import VOCAB_FILE
from tokenmill.counting.training.train import TrainedTokenizer
from tokenmill.errors import ConfigError, OutputError
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.storage.files import Storage, StoredFile, absolute, join
from tokenmill.storage.options import StorageOptions, redact
from tokenmill.vocab.vocab import Vocab


class _WriteModel(beam.PTransform[PCollection[Any], PCollection[Any]]):
    _MAIN_FILE: str

    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_option: Sequence[str] | Mapping[str, Any] = (),
    ) -> None:
        super().__init__()
        self._storage = Storage(StorageOptions.from_mapping({"storage_option": storage_option}).storage_option)
        self._folder, self._overwrite = absolute(output), overwrite

    def expand(self, models: PCollection[Any]) -> PCollection[Any]:
        adapt_to_dask(models.pipeline)
        if not (models.is_bounded and models.windowing.is_default()):
            raise ConfigError(f"{type(self).__name__} writes one {self._MAIN_FILE}, so it takes no windows or streams")
        if not self._overwrite and self._storage.info(url := join(self._folder, self._MAIN_FILE)):
            raise OutputError(f"{redact(url)} exists; choose another folder, or pass overwrite=True")
        if not self._overwrite and any(file.url.endswith(VOCAB_FILE) for file in self._keyed_files()):
            raise OutputError(f"{redact(self._folder)} has vocabularies by key; choose another, or pass overwrite=True")
        saved: PCollection[Any] = models | "Save" >> beam.Map(_save, self._folder, self._storage)
        return saved

    def _keyed_files(self) -> Iterator[StoredFile]:
        return (file for file in self._storage.files(self._folder) if file.url.startswith(join(self._folder, "key=")))


class WriteVocab(_WriteModel):
    """Write the result of `BuildVocab` as `vocab.json` in a folder, and pass it on.

    A `(key, Vocab)` pair goes to the subfolder `key=KEY`.

    Args:
        output: The folder or URL.
        overwrite: Whether to replace a vocabulary that is there.
        storage_option: Settings for remote storage, as `KEY=VALUE` or a mapping.

    >>> import tempfile
    >>> folder = tempfile.mkdtemp()
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([Vocab(["oats", "rye"])]) | WriteVocab(folder)
    >>> Vocab.load(folder)["rye"]
    1
    """

    _MAIN_FILE = VOCAB_FILE


class WriteTokenizer(_WriteModel):
    """Write the result of `TrainTokenizer` as `tokenizer.json` and its companions in a folder, and pass it on.

    Args:
        output: The folder or URL.
        overwrite: Whether to replace a tokenizer that is there.
        storage_option: Settings for remote storage, as `KEY=VALUE` or a mapping.

    >>> import tempfile, tokenmill
    >>> from tokenmill.transforms import TrainTokenizer
    >>> folder = tempfile.mkdtemp()
    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create(["mill mill"]) | TrainTokenizer(vocab_size=260) | WriteTokenizer(folder)
    >>> tokenmill.load(folder).encode("mill")
    ['mill']
    """

    _MAIN_FILE = "tokenizer.json"


def _save(model: Vocab | tuple[str, Vocab] | TrainedTokenizer, folder: str, storage: Storage) -> Any:
    if isinstance(model, tuple):
        _save(model[1], join(folder, f"key={escape(model[0])}"), storage)
    elif isinstance(model, Vocab):
        storage.write(join(folder, VOCAB_FILE), model.to_json().encode())
    else:
        model.save(folder, storage)
    return model
