"""What a tokenizer says about its ids, as opposed to how it cuts text."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

import pyarrow as pa

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import is_list
from tokenmill.errors import ConfigError
from tokenmill.tokenizers import columns
from tokenmill.tokenizers.conventions import Conventions, Side, template_files
from tokenmill.tokenizers.markers import Markers
from tokenmill.tokenizers.special_text import SpecialTextFinder
from tokenmill.tokenizers.state import Portable, derived
from tokenmill.vocab.vocab import Vocab, VocabSource


class Numbering(Portable):
    """The vocabulary, the markers and the special tokens. By default, all but the markers follow from `vocab`."""

    min_id: ClassVar[int] = 0
    conventions = Conventions()
    # Roles that only fill gaps. A job that uses one hashes its id, and for any other the fingerprint must not change.
    _spare_roles: Mapping[str, str] = MappingProxyType({})

    @property
    def vocab(self) -> Vocab | None:
        return None

    def set_vocab(self, vocab: VocabSource | None) -> None:
        raise NotImplementedError(f"{type(self).__name__} has its own vocabulary, which cannot be replaced")

    @derived
    def has_ids(self) -> bool:
        return self.max_id is not None

    @property
    def max_id(self) -> int | None:
        """The highest id, added tokens included."""
        return None if self.vocab is None else len(self.vocab) - 1

    @property
    def markers(self) -> Markers:
        return Markers()

    @property
    def roles(self) -> Mapping[str, str]:
        """Such as `{"eos_token": "</s>"}`. Unlike in a `Vocab`, a token may have several."""
        return {} if self.vocab is None else self.vocab.roles

    @property
    def special_tokens(self) -> Collection[str]:
        return () if self.vocab is None else self.vocab.special_tokens

    @property
    def added_tokens(self) -> Mapping[str, bool]:
        """The tokens that stand outside the model's own splitting, and whether each is special."""
        return dict.fromkeys(self.special_tokens, True)

    @property
    def named_tokens(self) -> Mapping[str, str]:
        """The tokens that a chat template can name, such as `bos_token`: transformers' `special_tokens_map`."""
        return self.roles if self.conventions.named_tokens is None else self.conventions.named_tokens

    @property
    def chat_templates(self) -> Mapping[str, str]:
        """The model's Jinja chat templates by name. The usual one is called `default`."""
        known = self.conventions
        if known.template_folder is not None:
            templates = template_files(known.template_folder) or known.chat_templates
            self.conventions = known._replace(chat_templates=templates, template_folder=None)
        return self.conventions.chat_templates

    @property
    def padding_side(self) -> Side:
        """The side on which the model expects padding."""
        return self.conventions.padding_side

    @property
    def truncation_side(self) -> Side:
        """The side from which the model expects a long text to be cut."""
        return self.conventions.truncation_side

    def token_id(self, token: str) -> int | None:
        """The id of exactly this token, or None: never the unknown id."""
        return None if self.vocab is None else self.vocab.token_to_idx.get(token)

    @property
    def bos_id(self) -> int | None:
        return self._role_id("bos_token")

    @property
    def eos_id(self) -> int | None:
        return self._role_id("eos_token")

    @property
    def pad_id(self) -> int | None:
        return self._role_id("pad_token")

    def _role_id(self, role: str) -> int | None:
        return self.token_id(self.roles[role]) if role in self.roles else None

    def count_special_text(self, strings: pa.Array | pa.ChunkedArray | Texts) -> int:
        """How many of the texts spell a special token."""
        if not self.special_tokens:
            return 0
        if not isinstance(strings, Texts):
            column = columns.as_array(strings)
            while is_list(column.type):
                column = columns.unnest(column)[1]
            strings = columns.as_texts(column, binary=True)
        return self._special_text.count(strings)

    @derived
    def _special_text(self) -> SpecialTextFinder:
        return SpecialTextFinder(self.special_tokens)

    def _required_vocab(self) -> Vocab:
        if self.vocab is None:
            raise ConfigError(f"{type(self).__name__} has no vocabulary, so no ids: pass vocab= or call set_vocab")
        return self.vocab

    def _to_tokens(self, ids: Sequence[int]) -> list[str]:
        return self._required_vocab().to_tokens(ids)

    @derived
    def token_table(self) -> pa.Array:
        """The string of each id from `min_id` on."""
        return columns.string_array(self._to_tokens(range(self.min_id, len(self._required_vocab()))))


def distinct_roles(roles: Mapping[str, str], special: Collection[str]) -> dict[str, str]:
    """Roles as a `Vocab` takes them: one for each special token, which is `otherN_token` if it has none."""
    role_of: dict[str, str] = {}
    for role in ("unk_token", "eos_token", *roles):
        if role in roles:
            role_of.setdefault(roles[role], role)
    for number, token in enumerate(special):
        role_of.setdefault(token, f"other{number}_token")
    return {role: token for token, role in role_of.items()}
