"""The changes that a folder's settings make to its tokenizer.json. Each leaves alone a file that already agrees."""

from tokenmill.errors import ModelError
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.folders.conversion import byte_fallback_decoder, metaspace, prefix_scheme
from tokenmill.tokenizers.folders.settings import AddedToken, Settings
from tokenmill.tokenizers.huggingface.config import Config, normalize_with, steps, template_processor


def set_text_handling(saved: Config, settings: Settings) -> None:
    """Casing, accents and the space before a text."""
    family = settings.tokenizer_class.family
    if family == "bert":
        _set_bert_normalizer(saved, settings)
    elif family == "gpt2":
        _set_byte_level(saved, settings)
    elif family == "llama":
        _set_llama_prefix(saved, settings)
    elif family == "xlm_roberta" and not settings.get("add_prefix_space", bool, True):
        for step in _of_type(saved, "Metaspace", "pre_tokenizer", "decoder"):
            _set_scheme(step, "never")
    elif family == "other":
        _refuse_disagreement(saved, settings)


def _of_type(saved: Config, kind: str, *parts: str) -> list[Config]:
    return [step for part in parts for step in steps(saved.get(part)) if step.get("type") == kind]


def _set_bert_normalizer(saved: Config, settings: Settings) -> None:
    lowercase, chinese = settings.get("do_lower_case", bool, True), settings.get("tokenize_chinese_chars", bool, True)
    strips = settings.get("strip_accents", bool, lowercase)
    found = _of_type(saved, "BertNormalizer", "normalizer")
    if not found:
        found = [{"type": "BertNormalizer", "clean_text": True}]
        saved["normalizer"] = found[0]
    for step in found:
        step |= {"lowercase": lowercase, "handle_chinese_chars": chinese}
        if strips != (lowercase if step.get("strip_accents") is None else step["strip_accents"]):
            step["strip_accents"] = strips


def _set_byte_level(saved: Config, settings: Settings) -> None:
    prefix = settings.get("add_prefix_space", bool, False)
    for step in _of_type(saved, "ByteLevel", "pre_tokenizer"):
        if step["add_prefix_space"] != prefix:
            for changed in (step, *_of_type(saved, "RobertaProcessing", "post_processor")):
                changed["add_prefix_space"] = prefix


def _scheme(step: Config) -> str:
    return str(step.get("prepend_scheme", "always")) if step.get("add_prefix_space", True) else "never"


def _set_scheme(step: Config, scheme: str) -> None:
    if _scheme(step) != scheme:
        step.pop("add_prefix_space", None)  # an older spelling
        step["prepend_scheme"] = scheme


def adds_prefix(saved: Config) -> bool:
    return (
        any(_scheme(step) != "never" for step in _of_type(saved, "Metaspace", "pre_tokenizer"))
        or any(step["add_prefix_space"] for step in _of_type(saved, "ByteLevel", "pre_tokenizer"))
        or bool(_of_type(saved, "Prepend", "normalizer"))
    )


def _set_llama_prefix(saved: Config, settings: Settings) -> None:
    if _of_type(saved, "ByteLevel", "pre_tokenizer"):  # such as DeepSeek's, which only borrows the class's name
        return
    adds = adds_prefix(saved)
    if settings.get("add_prefix_space", bool, adds) != adds:
        saved["normalizer"], saved["pre_tokenizer"] = None, metaspace(prefix_scheme(settings))
        saved["decoder"] = byte_fallback_decoder(not adds)
    elif adds:
        for step in _of_type(saved, "Metaspace", "pre_tokenizer"):
            _set_scheme(step, prefix_scheme(settings))


def _refuse_disagreement(saved: Config, settings: Settings) -> None:
    normalize = normalize_with(list(steps(saved.get("normalizer"))))
    in_file = {"do_lower_case": "a" in normalize("A"), "add_prefix_space": adds_prefix(saved)}
    in_file |= {"keep_accents": "e" not in normalize("é"), "strip_accents": "e" in normalize("é")}
    for key, value in in_file.items():
        if settings.get(key, bool, value) != value:
            raise ModelError(
                f"{settings.name} sets {key} otherwise than its tokenizer.json, and tokenmill does not know what that "
                f"means for the {settings.described_as}: load it with transformers and save it again, or set "
                "--tokenizer-kind (in Python, kind=) to hf_tokenizer to run tokenizer.json as it is"
            )


def add_tokens(saved: Config, settings: Settings, tokenizer: Tokenizer, is_converted: bool) -> None:
    """Add the tokens that only the settings have. `tokenizer` runs the file as it was."""
    entries = {entry["content"]: entry for entry in saved.get("added_tokens", ())}
    for token in settings.listed_tokens().values():
        if entry := entries.get(token.content):
            flags = token.entry(entry["id"])
            if saved.get("normalizer") is None:
                del flags["normalized"]  # it changes nothing
            if is_converted and entry["special"]:
                del flags["special"]
            entry |= flags
    numbered = settings.numbered_tokens()
    stated = {token.content: index for index, token in numbered.items()}
    wanted: dict[str, AddedToken] = {}
    for token in (*numbered.values(), *settings.named_tokens().values(), *settings.unnamed_special_tokens()):
        if token.content and token.content not in entries:
            wanted.setdefault(token.content, token)
    ids = {content: tokenizer.token_id(content) for content in wanted}
    new = [content for content, index in ids.items() if index is None]
    # A token that only the class suggests is not worth a larger vocabulary, unless a later id depends on it.
    while new and new[-1] in settings.suggested_tokens() and new[-1] not in stated:
        del wanted[new.pop()]
    # Nor is its mask token worth a new fingerprint, if no text can reach it anyway.
    mask = settings.tokenizer_class.tokens.get("mask_token", "")
    is_idle = not is_converted and not tokenizer.match_special_tokens and mask in settings.suggested_tokens()
    if is_idle and ids.get(mask) is not None and ids[mask] not in tokenizer.encode(f"{mask} {mask}", int):
        del wanted[mask]
    ids |= {content: index for index, content in enumerate(new, (tokenizer.max_id or 0) + 1)}
    for content, token in wanted.items():
        index = ids[content]
        assert index is not None
        if stated.get(content, index) != index:
            raise ModelError(
                f"{settings.name} gives the added token {content!r} the id {stated[content]}, but with its model file "
                f"that token gets {index}: the files are from different models, or some added tokens are missing"
            )
        saved.setdefault("added_tokens", []).append(token.entry(index))
    if settings.class_name == "Qwen2":  # its special tokens never take in the white space beside them
        special = {token.content for token in (*settings.named_tokens().values(), *settings.unnamed_special_tokens())}
        for entry in saved.get("added_tokens", ()):
            if entry["content"] in special:
                entry |= {"lstrip": False, "rstrip": False, "single_word": False}


def set_markers(saved: Config, settings: Settings, tokenizer: Tokenizer, is_converted: bool) -> None:
    """Some classes always have their markers. For the rest, a tokenizer.json overrules `add_bos_token`."""
    frame: tuple[str | None, ...] | None = settings.tokenizer_class.frame
    if frame is None and is_converted and {"add_bos_token", "add_eos_token"} & settings.values.keys():
        frame = tuple(role if settings.get(f"add_{role}", bool, False) else None for role in ("bos_token", "eos_token"))
    if frame is None:
        return
    named = {**tokenizer.roles, **{role: token.content for role, token in settings.named_tokens().items()}}
    ids = {entry["content"]: entry["id"] for entry in saved.get("added_tokens", ())}
    tokens = [named.get(role or "") for role in frame]
    start, end = ((token, ids[token]) if token in ids and token is not None else None for token in tokens)
    single = tokenizer.markers.single
    present = [[marker.token for marker in side] for side in (single.before, single.after)]
    has_berts_pairs = is_converted and settings.class_name == "MPNet"
    if present == [[marker[0]] if marker else [] for marker in (start, end)] and not has_berts_pairs:
        return
    if settings.tokenizer_class.frame is None or start is None or end is None:
        saved["post_processor"] = template_processor(start, end, second_type=int(settings.class_name != "T5"))
    elif settings.class_name == "Bert":
        saved["post_processor"] = {"type": "BertProcessing", "cls": start, "sep": end}
    else:
        trims = settings.class_name != "XLMRoberta" and settings.get("trim_offsets", bool, True)
        offsets = {"trim_offsets": trims, "add_prefix_space": settings.get("add_prefix_space", bool, False)}
        saved["post_processor"] = {"type": "RobertaProcessing", "cls": start, "sep": end, **offsets}
