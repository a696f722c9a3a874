"""The last task of the vocab and train jobs: from all the counts to the files that the user gets."""

from contextlib import ExitStack
from dataclasses import dataclass

from tokenmill.counting.count_file import COUNTS_FILE, Origin, write_through
from tokenmill.counting.count_work import AllCounts
from tokenmill.counting.options import BuildOptions, TrainOptions
from tokenmill.counting.summary import ModelFigures, VocabFigures
from tokenmill.output.output_folder import OutputFolder
from tokenmill.vocab.vocab_files import write_vocab

VOCAB_FILE, VOCAB_TEXT_FILE = "vocab.json", "vocab.txt"


@dataclass(frozen=True)
class WriteVocab:
    """All files are drafts until every token has been accepted."""

    options: BuildOptions
    with_text: bool
    origin: Origin

    @property
    def names(self) -> list[str]:
        return [COUNTS_FILE, VOCAB_FILE] + [VOCAB_TEXT_FILE] * self.with_text

    def __call__(self, counts: AllCounts, folder: OutputFolder) -> VocabFigures:
        from tokenmill.counting.build import Selection

        selection = Selection(self.options, counts.tokens)
        with ExitStack() as drafts:
            files = {name: drafts.enter_context(folder.storage.create(folder.path(name))) for name in self.names}
            ordered = write_through(counts.ordered(), files[COUNTS_FILE], self.origin, counts.space.by_document)
            drafts.callback(ordered.close)
            write_vocab(selection.tokens(ordered), self.options.roles, files[VOCAB_FILE], files.get(VOCAB_TEXT_FILE))
        coverage, unknown_rate = (
            share / counts.tokens for share in (selection.covered, counts.tokens - selection.covered)
        )
        return VocabFigures(selection.distinct, selection.size, coverage, unknown_rate)


@dataclass(frozen=True)
class WriteModel:
    options: TrainOptions
    with_counts: bool
    origin: Origin

    @property
    def names(self) -> list[str]:
        model = ["tokenizer.model"] * (self.options.algorithm == "unigram")
        return ["tokenizer.json", "tokenizer_config.json", *model] + [COUNTS_FILE] * self.with_counts

    def __call__(self, counts: AllCounts, folder: OutputFolder) -> ModelFigures:
        from tokenmill.counting.training.train import train

        with ExitStack() as drafts:
            ordered = counts.ordered()
            if self.with_counts:
                file = drafts.enter_context(folder.storage.create(folder.path(COUNTS_FILE)))
                ordered = write_through(ordered, file, self.origin, counts.space.by_document)
                drafts.callback(ordered.close)
            trained = train(ordered, self.options)
            trained.save(folder.url, folder.storage)
        return trained.figures
