"""The places in a row: the model's markers, and BOS, EOS and padding where they are asked for."""

from tokenmill.errors import ConfigError
from tokenmill.rows.layout import MARKER, PADDING, Slot
from tokenmill.rows.options import ExampleOptions
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.markers import Marker, Markers
from tokenmill.vocab.vocab import Vocab


def make_template(tokenizer: Tokenizer, vocab: Vocab | None, options: ExampleOptions) -> tuple[list[Slot], Slot | None]:
    """A row's slots, and the padding if there is any. `vocab` gives ids to a tokenizer that has none."""
    markers = tokenizer.markers
    template = markers.single if options.pair_column is None else markers.pair
    if not options.add_special_tokens:
        template = Markers().single if options.pair_column is None else Markers().pair
    if template is None:
        raise ConfigError("this model does not say how to join a pair of texts; turn add_special_tokens off to use it")

    def slots_of(part: tuple[Marker, ...]) -> list[Slot]:
        return [Slot(MARKER, marker.type_id, marker.id, marker.token) for marker in part]

    texts = [Slot(side, type_id) for side, type_id in enumerate(template.type_ids)]
    slots = [*slots_of(template.before), texts[0], *slots_of(template.between), *texts[1:], *slots_of(template.after)]
    # A marker that the model already puts there is not added a second time.
    if options.prepend_bos:
        bos = special_slot("bos", tokenizer, vocab, options.bos_token)
        if not _same_marker(slots[0], bos):
            slots.insert(0, bos._replace(type_id=slots[0].type_id))
    if options.append_eos or options.pack:
        eos = special_slot("eos", tokenizer, vocab, options.eos_token)
        if not _same_marker(slots[-1], eos):
            slots.append(eos._replace(type_id=slots[-1].type_id))
    return slots, padding_slot(tokenizer, vocab, options)


def padding_slot(tokenizer: Tokenizer, vocab: Vocab | None, options: ExampleOptions) -> Slot | None:
    return special_slot("pad", tokenizer, vocab, options.pad_token)._replace(side=PADDING) if options.pad else None


def _same_marker(slot: Slot, marker: Slot) -> bool:
    return (slot.side, slot.id, slot.token) == (marker.side, marker.id, marker.token)


def special_slot(role: str, tokenizer: Tokenizer, vocab: Vocab | None, named: str | None) -> Slot:
    option = f"{role}_token"
    token = named if named is not None else (tokenizer if vocab is None else vocab).roles.get(option)
    if token is None and getattr(tokenizer, "is_recorded", False):
        raise ConfigError(f"the earlier output does not record its {role.upper()} id: name its --tokenizer")
    if token is None:
        owner = "the tokenizer" if vocab is None else "the vocabulary"
        raise ConfigError(f"{owner} does not say which token is {role.upper()}: name it with {option} (--{role}-token)")
    if vocab is None and not tokenizer.has_ids:
        return Slot(MARKER, token=token)
    token_id = tokenizer.token_id(token) if vocab is None else vocab.token_to_idx.get(token)
    if token_id is None:
        specials = list((tokenizer if vocab is None else vocab).special_tokens)[:10]
        raise ConfigError(f"{option} {token!r} is not in the vocabulary, whose special tokens include {specials}")
    return Slot(MARKER, id=token_id, token=token)
