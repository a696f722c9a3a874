"""The last task of the vocab and train jobs: from all the counts to the files that the user gets."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from tokenmill.counting.all_counts import AllCounts
from tokenmill.counting.count_file import COUNTS_FILE, Origin, write_through
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import BuildOptions
from tokenmill.counting.summary import ModelFigures, VocabFigures
from tokenmill.output.output_folder import OutputFolder
from tokenmill.vocab.vocab import Vocab
from tokenmill.vocab.vocab_files import write_vocab

if TYPE_CHECKING:
    from tokenmill.counting.training.train import Trainer

VOCAB_FILE, VOCAB_TEXT_FILE = "vocab.json", "vocab.txt"


@dataclass(frozen=True)
class VocabWriter:
    """Writes a vocabulary and its counts or, with `by`, a folder of them for each key."""

    options: BuildOptions
    base: Vocab | None
    with_text: bool
    origin: Origin
    by: str | None

    @property
    def names(self) -> list[str]:
        """The files that are known before counting."""
        return [] if self.by else self._files

    @property
    def _files(self) -> list[str]:
        return [COUNTS_FILE, VOCAB_FILE] + [VOCAB_TEXT_FILE] * self.with_text

    def __call__(self, counts: AllCounts, folder: OutputFolder) -> tuple[list[str], VocabFigures]:
        from tokenmill.counting.build import require_tokens

        require_tokens(counts.tokens)
        by_document = counts.space.by_document
        if not self.by:
            return self.names, self._write(counts.ordered(), counts.tokens, by_document, folder)
        from tokenmill.counting.keys import each_key, escape

        names, figures, covered = [], {}, 0
        for key, total, ordered in each_key(counts.ordered(), counts.space):
            below = f"{escape(self.by)}={key}"
            figures[unquote(key)] = own = self._write(ordered, total, by_document, folder.below(below))
            names += [f"{below}/{name}" for name in self._files]
            covered += round(own.coverage * total)
        distinct, size = (sum(getattr(own, name) for own in figures.values()) for name in ("distinct_tokens", "size"))
        return names, VocabFigures(distinct, size, *_shares(covered, counts.tokens), keys=figures)

    def _write(self, ordered: Iterable[Counts], total: int, by_document: bool, folder: OutputFolder) -> VocabFigures:
        """All files are drafts until every token has been accepted."""
        from tokenmill.counting.build import Selection

        selection, terms = Selection(self.options, total, self.base, may_be_empty=bool(self.by)), self.origin.terms
        with ExitStack() as drafts:
            files = {name: drafts.enter_context(folder.storage.create(folder.path(name))) for name in self._files}
            written = write_through(ordered, files[COUNTS_FILE], self.origin, by_document)
            drafts.callback(written.close)
            write_vocab(
                selection.tokens(written), selection.roles, files[VOCAB_FILE], files.get(VOCAB_TEXT_FILE), terms
            )
        added = None if self.base is None else selection.size - len(self.base)
        return VocabFigures(selection.distinct, selection.size, *_shares(selection.covered, total), added)


def _shares(covered: int, total: int) -> tuple[float, float]:
    return covered / total, (total - covered) / total


@dataclass(frozen=True)
class ModelWriter:
    """Trains a tokenizer and writes its files."""

    trainer: "Trainer"
    with_counts: bool
    origin: Origin

    @property
    def names(self) -> list[str]:
        return self.trainer.names + [COUNTS_FILE] * self.with_counts

    def __call__(self, counts: AllCounts, folder: OutputFolder) -> tuple[list[str], ModelFigures]:
        with ExitStack() as drafts:
            ordered = counts.ordered()
            if self.with_counts:
                file = drafts.enter_context(folder.storage.create(folder.path(COUNTS_FILE)))
                ordered = write_through(ordered, file, self.origin, counts.space.by_document)
                drafts.callback(ordered.close)
            trained = self.trainer.train(ordered)
            trained.save(folder.url, folder.storage)
        return self.names, trained.figures
