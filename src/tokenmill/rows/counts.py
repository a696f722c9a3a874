"""The token balance: every token that was made or added is written, or counted with a reason."""

from dataclasses import dataclass
from typing import Self

from tokenmill.errors import TokenmillError


@dataclass
class TokenCounts:
    """What became of a stream's records and tokens.

    `made + markers + overlap + padding == written + written_extra + truncated + dropped + filtered + carried`.

    No count is worked out from the others. `made` is measured on the tokenizer's output and `written` on the
    finished rows; the rest follow from the documents' lengths and the options, not from what was copied.
    """

    documents: int = 0  # good records, apart from those that are left out
    too_short: int = 0  # records left out by `min_length`
    untrained: int = 0  # records left out because no token with a label remains
    blank: int = 0  # records of only white space, which have no passage
    rows: int = 0
    special_text: int = 0  # texts that spell a special token
    unplaced_spans: int = 0  # spans and answers that no written token stands for
    untrained_rows: int = 0  # rows left out for that reason, whether or not their record has others
    trained: int = 0  # tokens that have a label, in chats and completions

    split_chats: int = 0  # chats with a row for each turn, since their template rewrites earlier turns
    unstopped_chats: int = 0  # chats whose last turn has no stop token, since their template prints none
    incomplete_chats: int = 0  # chats with a message, tool or tool call that their template does not print

    made: int = 0
    markers: int = 0  # the model's markers, BOS and EOS
    overlap: int = 0  # tokens that a later window repeats
    padding: int = 0

    written: int = 0  # in `input_ids`, or in `tokens` where there are no ids
    written_extra: int = 0  # in `extra_columns` or an encoder-decoder's `labels`, or summed in `token_count`
    truncated: int = 0
    dropped: int = 0  # packing remainders
    filtered: int = 0  # in the records and rows that are left out
    carried: int = 0  # handed to another run to pack, less those taken over from one; 0 in a whole output

    @property
    def left_out(self) -> int:
        """The good records that the options leave out."""
        return self.too_short + self.untrained + self.blank

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def check(self) -> None:
        came = self.made + self.markers + self.overlap + self.padding
        went = self.written + self.written_extra + self.truncated + self.dropped + self.filtered + self.carried
        if came != went:
            raise TokenmillError(f"the tokens do not balance: {came} made or added, {went} accounted for in {self}")
