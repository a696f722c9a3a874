"""Reading a parsed tokenizer.json, and the edits that keep the library from known wrong results."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import tokenizers

from tokenmill.errors import ModelError
from tokenmill.tokenizers.files import Folder, read_json_object
from tokenmill.tokenizers.markers import Marker, Markers, Template

Config = dict[str, Any]
ROLES = ("unk_token", "bos_token", "eos_token", "pad_token", "cls_token", "sep_token", "mask_token")


def model_type(model: Config) -> str:
    """Older files leave the type out, and the library then goes by the fields."""
    if "type" in model:
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def steps(component: Config | None) -> Iterator[Config]:
    """A normalizer, pre-tokenizer or post-processor as its steps, with sequences opened."""
    if component is not None and component.get("type") == "Sequence":
        for key in ("normalizers", "pretokenizers", "processors"):
            for step in component.get(key, ()):
                yield from steps(step)
    elif component is not None:
        yield component


def model_ids(model: Config) -> dict[str, int]:
    vocab = model["vocab"]
    return vocab if isinstance(vocab, dict) else {piece: index for index, (piece, _) in enumerate(vocab)}


def unknown_token(model: Config) -> str | None:
    token: str | None = model.get("unk_token") if model.get("unk_id") is None else model["vocab"][model["unk_id"]][0]
    return token


def read_markers(post_processor: Config | None) -> Markers:
    """Run the post-processor on stand-in texts, and see what it puts around them."""
    model = {"type": "WordLevel", "vocab": {"text": 0}, "unk_token": "text"}
    probe: Any = tokenizers.Tokenizer.from_buffer(
        msgspec.json.encode({"model": model, "post_processor": post_processor})
    )

    def template(*texts: str) -> Template | None:
        found = probe.encode(*texts)
        places = [place for place, special in enumerate(found.special_tokens_mask) if not special]
        if [found.offsets[place][1] for place in places] != list(map(len, texts)):
            return None
        markers = tuple(map(Marker, found.ids, found.tokens, found.type_ids))
        first, last = places[0], places[-1]
        type_ids = tuple(found.type_ids[place] for place in places)
        return Template(markers[:first], markers[first + 1 : last], markers[last + 1 :], type_ids)

    single = template("a")
    if single is None:
        raise ModelError("its template for a single text must hold the text exactly once")
    return Markers(single, template("a", "bb"))


def special_tokens(config: Config, markers: Markers) -> list[str]:
    """Those that are marked so, then any marker or unknown token that the file does not list."""
    added = {token["content"]: token["special"] for token in config["added_tokens"]}
    implied = [*(marker.token for marker in markers.all()), unknown_token(config["model"])]
    unlisted = [token for token in implied if token is not None and token not in added]
    return list(dict.fromkeys([*(token for token, special in added.items() if special), *unlisted]))


def roles_in_tokenizer(config: Config, markers: Markers) -> dict[str, str]:
    """The roles that tokenizer.json settles alone."""
    unknown = unknown_token(config["model"])
    roles = {} if unknown is None else {"unk_token": unknown}
    before, after = markers.single.before, markers.single.after
    # BERT's [CLS] and [SEP] frame a text, but do not stand for the start and the end of a document.
    if before:
        roles["cls_token" if "cls" in before[0].token.lower() else "bos_token"] = before[0].token
    if after and "cls" not in after[-1].token.lower():
        roles["sep_token" if "sep" in after[-1].token.lower() else "eos_token"] = after[-1].token
    special = [added["content"] for added in config["added_tokens"] if added["special"]]
    for token in special:
        if (role := f"{token.strip('<|[]>').lower()}_token") in ("pad_token", "mask_token", "unk_token"):
            roles.setdefault(role, token)
    if len(special) == 1 and special[0] not in roles.values():
        roles = {"bos_token": special[0], "eos_token": special[0], **roles}
    return roles


def roles_in_folder(folder: Folder) -> dict[str, str]:
    """The roles named in the files beside tokenizer.json."""
    roles: dict[str, str] = {}
    for filename, find in [("tokenizer_config.json", folder.find), ("special_tokens_map.json", folder.find_if_cheap)]:
        try:
            path = find(filename)
        except ModelError:  # offline with only the tokenizer cached: a job that needs a role asks for it
            break
        if path is None:
            continue
        named = read_json_object(path)
        for role in ROLES:
            token = named[role].get("content") if isinstance(named.get(role), dict) else named.get(role)
            if isinstance(token, str):
                roles.setdefault(role, token)
        if "eos_token" in roles:
            break
    return roles


def hide_tokens(config: Config, tokens: Collection[str]) -> Config:
    """A copy in which no text can reach the ids of `tokens`.

    The library's `encode_special_tokens` only stops the search for added tokens: the model itself still finds
    `</s>` when that is in its vocabulary. So each is renamed to what no text holds, and keeps its id.
    """
    model = config["model"]
    # A single character is part of the alphabet, and only Unigram can lose its unknown token's name.
    names = {token: _unspellable(token) for token in tokens if len(token) > 1 and token != model.get("unk_token")}
    if model["type"] == "Unigram":
        edits = {"vocab": [[names[entry[0]], entry[1]] if entry[0] in names else entry for entry in model["vocab"]]}
    elif model["type"] == "BPE" and not model.get("ignore_merges"):
        return {**config, "model": _without_merges_into(model, names)}
    else:
        names = {token: name for token, name in names.items() if token in model["vocab"]}
        if not names:
            return config
        vocab = dict(model["vocab"])
        vocab.update({name: vocab.pop(token) for token, name in names.items()})
        model = _without_merges_into(model, names) if model["type"] == "BPE" else model
        edits = {"vocab": vocab}  # type: ignore[dict-item]
    added = [{**token, "content": names.get(token["content"], token["content"])} for token in config["added_tokens"]]
    return {**config, "model": {**model, **edits}, "added_tokens": added}


def _unspellable(token: str) -> str:
    return f"\U0010ffff {hashlib.sha256(token.encode()).hexdigest()[:12]}"


def _without_merges_into(model: Config, tokens: Collection[str]) -> Config:
    vocab, prefix = model["vocab"], model.get("continuing_subword_prefix") or ""
    pairs = {
        (token[:cut], prefix + token[cut:])
        for token in tokens
        if token in vocab
        for cut in range(1, len(token))
        if token[:cut] in vocab and prefix + token[cut:] in vocab
    }
    if not pairs:
        return model

    def is_kept(merge: str | list[str]) -> bool:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        return (left, right) not in pairs and left not in tokens and right not in tokens

    return {**model, "merges": list(filter(is_kept, model["merges"]))}


def with_anchored_charsmaps(config: Config) -> Config:
    """A copy whose `Precompiled` normalizers keep offsets right when they delete the first characters they see.

    The library books a deletion on the character before it, and forgets it if there is none. A line feed, which
    never joins the next character, is put in front to take that booking, and is then removed.
    """
    anchor = {"type": "Prepend", "prepend": "\n"}
    remove_anchor = {"type": "Replace", "pattern": {"Regex": r"\A[\s\S]"}, "content": ""}
    normalizers: list[Config] = []
    for step in steps(config.get("normalizer")):
        needed = step.get("type") == "Precompiled" and len(normalize_with([step])("\n")) == 1
        normalizers += [anchor, step, remove_anchor] if needed else [step]
    return {**config, "normalizer": {"type": "Sequence", "normalizers": normalizers}}


def normalize_with(normalizers: list[Config]) -> Callable[[str], str]:
    model: Mapping[str, object] = {"type": "BPE", "vocab": {}, "merges": []}
    config = {"model": model, "normalizer": {"type": "Sequence", "normalizers": normalizers}}
    normalize: Callable[[str], str] = tokenizers.Tokenizer.from_buffer(
        msgspec.json.encode(config)
    ).normalizer.normalize_str
    return normalize


def special_entries(tokens: Iterable[str], ids: Mapping[str, int]) -> list[Config]:
    """`added_tokens` for special tokens."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return [{"id": ids[token], "content": token, **flags} for token in sorted(set(tokens), key=ids.__getitem__)]


def byte_level(*, add_prefix_space: bool = False, trim_offsets: bool = False, use_regex: bool = True) -> Config:
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": trim_offsets,
        "use_regex": use_regex,
    }


def template_processor(start: tuple[str, int] | None, end: tuple[str, int] | None, second_type: int = 1) -> Config:
    """A post-processor that puts a `(token, id)` before each text, after it, or both."""

    def framed(text: str, type_id: int) -> list[Config]:
        before, after = ([{"SpecialToken": {"id": at[0], "type_id": type_id}}] if at else [] for at in (start, end))
        return [*before, {"Sequence": {"id": text, "type_id": type_id}}, *after]

    markers = filter(None, (start, end))
    return {
        "type": "TemplateProcessing",
        "single": framed("A", 0),
        "pair": framed("A", 0) + framed("B", second_type),
        "special_tokens": {token: {"id": token, "ids": [index], "tokens": [token]} for token, index in markers},
    }
