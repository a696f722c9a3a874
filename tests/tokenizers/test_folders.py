"""A model's folder gives the ids of transformers' AutoTokenizer, or is refused by name."""

import io
import json
import shutil

import pytest
import sentencepiece
from support.models import sample_texts
from tokenizers import implementations
from transformers import AutoTokenizer

import tokenmill
from tokenmill.errors import ConfigError, ModelError

TEXTS = [
    *(text[:200] for text in sample_texts()[:8]),
    *("a", " The  Mill\n\n1 2024 ", "Thé café 磨坊 🦊 ﬁne", "a<think>b <think> c<tool>", "x <|end|> y<|end|>z"),
    *("<s>the</s> [SEP]<|endoftext|> <mask> <extra_id_3>[FILL] a<own>b", "the <more> mill"),
]
# Each class, with the model files that it is made from.
FILES = {
    "GPT2Tokenizer": {"vocab.json": "gpt-vocab.json", "merges.txt": "gpt-merges.txt"},
    "RobertaTokenizerFast": {"vocab.json": "gpt-vocab.json", "merges.txt": "gpt-merges.txt"},
    "Qwen2Tokenizer": {"vocab.json": "gpt-vocab.json", "merges.txt": "gpt-merges.txt"},
    "GPTNeoXTokenizer": {"vocab.json": "gpt-vocab.json", "merges.txt": "gpt-merges.txt"},
    "BertTokenizer": {"vocab.txt": "bert-vocab.txt"},
    "DistilBertTokenizer": {"vocab.txt": "bert-vocab.txt"},
    "MPNetTokenizer": {"vocab.txt": "mpnet.txt"},
    "LlamaTokenizer": {"tokenizer.model": "llama.model"},
    "GemmaTokenizer": {"tokenizer.model": "gemma.model"},
    "PreTrainedTokenizerFast": {"tokenizer.model": "llama.model"},
    "T5Tokenizer": {"spiece.model": "t5.model"},
    "XLMRobertaTokenizer": {"sentencepiece.bpe.model": "unigram.model"},
}


def added(content, special=False, **flags):
    plain = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
    return {"content": content, "special": special, **plain, **flags}


def config(**values):
    return {"tokenizer_config.json": values}


def variants(size):
    """Files to put beside a model that has `size` ids."""
    decoder = {size: added("<think>"), size + 1: added("<|end|>", True, rstrip=True)}
    decoder[size + 2] = added("<tool>", normalized=True)
    return {
        "plain": {},
        "markers": config(add_bos_token=True, add_eos_token=True),
        "added": config(added_tokens_decoder=decoder, eos_token="<|end|>", add_bos_token=True),
        "older added": {"added_tokens.json": {"<tool>": size + 1, "<think>": size}},
        "named": config(pad_token="[FILL]", additional_special_tokens=["<more>"], image_token="<|end|>", extra_ids=0),
        "map": {"special_tokens_map.json": {"pad_token": added("[FILL]", lstrip=True)}},
        "prefix": config(add_prefix_space=True, legacy=True, padding_side="left", truncation_side="left"),
        "no prefix": config(add_prefix_space=False, legacy=False, padding_side="right"),
        "cased": config(do_lower_case=False, tokenize_chinese_chars=False),
        "accents": config(do_lower_case=True, strip_accents=False),
    }


@pytest.fixture(scope="module")
def parts(models, model_folder, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("parts"), sample_texts()
    shutil.copytree(model_folder, folder, dirs_exist_ok=True)
    (folder / "mpnet.txt").write_bytes(b"<s>\n<pad>\n</s>\n<unk>\n<mask>\n" + (folder / "bert-vocab.txt").read_bytes())
    model = implementations.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", "<|padding|>"]
    model.train_from_iterator(texts, vocab_size=600, special_tokens=special, show_progress=False)
    model.save_model(str(folder), "gpt")
    llama = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    llama["remove_extra_whitespaces"] = False
    gemma = {"bos_piece": "<bos>", "eos_piece": "<eos>", "pad_id": 3, "user_defined_symbols": ["<mask>", "<own>"]}
    for name, options in {
        "llama": llama,
        "gemma": llama | gemma | {"add_dummy_prefix": False},
        "t5": {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    }.items():
        written = io.BytesIO()
        options |= {"vocab_size": 700, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=written, **options)
        (folder / f"{name}.model").write_bytes(written.getvalue())
    return folder


def write(folder, parts, name, beside=None, files=None):
    folder.mkdir(exist_ok=True)
    for target, source in (FILES[name] if files is None else files).items():
        shutil.copy(parts / source, folder / target)
    beside = {"tokenizer_config.json": {}, **(beside or {})} if name else beside or {}
    for file, values in beside.items():
        values = {"tokenizer_class": name, **values} if name and file == "tokenizer_config.json" else values
        (folder / file).write_text(json.dumps(values))
    return folder


def marked(tokenizer, text, pair=None):
    """The ids that a job gives."""
    template = tokenizer.markers.single if pair is None else tokenizer.markers.pair
    before, between, after = ([marker.id for marker in part] for part in template[:3])
    return before + tokenizer.encode(text, int) + between + tokenizer.encode(pair or "", int) + after


def differences(folder):
    theirs, ours = AutoTokenizer.from_pretrained(folder), tokenmill.load(folder, match_special_tokens=True)
    found = [text for text in TEXTS if marked(ours, text) != theirs(text)["input_ids"]]
    found += ["pair"] * (marked(ours, "the", "mill") != theirs("the", "mill")["input_ids"])
    for role in ("bos", "eos", "pad"):
        found += [role] * (getattr(theirs, f"{role}_token_id") not in (None, getattr(ours, f"{role}_id")))
    found += [side for side in ("padding_side", "truncation_side") if getattr(ours, side) != getattr(theirs, side)]
    return found + ["named"] * (ours.named_tokens != theirs.special_tokens_map)


@pytest.mark.parametrize("with_json", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_folder_gives_the_ids_of_transformers(parts, tmp_path, name, with_json):
    plain = AutoTokenizer.from_pretrained(write(tmp_path / "base", parts, name))
    found = {}
    for variant, beside in variants(len(plain)).items():
        if with_json and variant == "added":  # as transformers saves it, the list repeats the file's own
            listed = beside["tokenizer_config.json"]["added_tokens_decoder"]
            listed |= {index: token.__getstate__() for index, token in plain.added_tokens_decoder.items()}
        folder = write(tmp_path / variant, parts, name, beside)
        if with_json:
            plain.backend_tokenizer.save(str(folder / "tokenizer.json"))
        if (name, with_json, variant) == ("XLMRobertaTokenizer", False, "added"):  # its EOS has to be id 2
            with pytest.raises(ModelError, match="gets 2"):
                tokenmill.load(folder)
        else:
            found[variant] = differences(folder)
    assert {variant: wrong for variant, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize("name", FILES)
def test_what_transformers_saved_is_left_as_it_is(parts, tmp_path, name):
    source = AutoTokenizer.from_pretrained(write(tmp_path / "base", parts, name))
    source.add_tokens(["<think>"])
    source.save_pretrained(tmp_path / "saved")
    assert differences(tmp_path / "saved") == []
    as_written = tokenmill.load(tmp_path / "saved" / "tokenizer.json")
    assert tokenmill.load(tmp_path / "saved").fingerprint == as_written.fingerprint


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "BertTokenizer", "LlamaTokenizer"])
def test_the_fingerprint_changes_exactly_where_ids_do(parts, tmp_path, name):
    source = AutoTokenizer.from_pretrained(write(tmp_path / "base", parts, name))
    source.backend_tokenizer.save(str(tmp_path / "base" / "tokenizer.json"))

    def describe(folder):
        tokenizer = tokenmill.load(folder)
        return tokenizer.fingerprint, ([marked(tokenizer, text) for text in TEXTS], tokenizer.max_id)

    fingerprint, ids = describe(tmp_path / "base")
    for variant, beside in variants(len(source)).items():
        folder = write(shutil.copytree(tmp_path / "base", tmp_path / variant), parts, name, beside)
        changed = describe(folder)
        if (name, variant) != ("LlamaTokenizer", "prefix"):  # which shows only after an added token
            assert (changed[0] == fingerprint) == (changed[1] == ids), variant


def test_a_pad_token_that_fills_a_gap_changes_no_fingerprint(sample_tokenizer, tmp_path):
    files, end = {"tokenizer.json": "tokenizer.json"}, "<|endoftext|>"
    before = tokenmill.load(write(tmp_path, sample_tokenizer.parent, "GPT2Tokenizer", config(eos_token=end), files))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"pad_token": end}))
    after = tokenmill.load(tmp_path)
    assert (before.pad_id, after.pad_id, after.fingerprint) == (None, before.eos_id, before.fingerprint)


@pytest.mark.parametrize(
    ("name", "model_type", "files"),
    [
        ("LlamaTokenizer", "mistral", {"tokenizer.model": "llama.model"}),
        ("LlamaTokenizer", "phi3", {"tokenizer.model": "gemma.model"}),
        ("PreTrainedTokenizerFast", "llama", {"tokenizer.model": "bpe.model"}),
        ("PreTrainedTokenizerFast", "llama", {"tokenizer.model": "unigram.model"}),
        (None, "xlm-roberta", FILES["XLMRobertaTokenizer"]),
        (None, "bart", FILES["GPT2Tokenizer"]),
        (None, "bert", FILES["BertTokenizer"]),
        (None, "t5", FILES["T5Tokenizer"]),
    ],
)
def test_the_model_type_chooses_the_class(parts, tmp_path, name, model_type, files):
    assert differences(write(tmp_path, parts, name, {"config.json": {"model_type": model_type}}, files)) == []


@pytest.mark.parametrize(
    ("repo", "expected"), [("FacebookAI/xlm-roberta-base", [0, 10, 2]), ("google/flan-t5-small", [3, 9, 1])]
)
def test_a_real_folder_without_its_tokenizer_json(hub_folder, tmp_path, repo, expected):
    folder = shutil.copytree(hub_folder(repo), tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer.json"))
    assert marked(tokenmill.load(folder), "a") == expected


@pytest.mark.parametrize(
    ("name", "beside", "files", "message"),
    [
        ("MarianTokenizer", {}, FILES["T5Tokenizer"], "tokenizer_class MarianTokenizer, which tokenmill does not know"),
        ("BertJapaneseTokenizer", {}, FILES["BertTokenizer"], "BertJapaneseTokenizer.* to hf_wordpiece"),
        ("CamembertTokenizer", {}, FILES["T5Tokenizer"], "CamembertTokenizer.* only from a tokenizer.json"),
        (None, {"config.json": {"model_type": "albert"}}, FILES["T5Tokenizer"], "model_type albert"),
        ("LlamaTokenizer", {}, FILES["T5Tokenizer"], "type of SentencePiece model"),
        ("LlamaTokenizer", {}, {"tokenizer.model": "ranks.tiktoken"}, "rank file.* to tiktoken"),
        ("GPT2Tokenizer", config(added_tokens_decoder={5000: added("<far>")}), None, "'<far>' the id 5000"),
        ("GPT2Tokenizer", config(add_prefix_space="yes"), None, "add_prefix_space .* not valid"),
        ("GPT2Tokenizer", config(padding_side="top"), None, "padding_side .* not valid"),
        ("GPT2Tokenizer", config(eos_token=[1]), None, "eos_token .* not valid"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(parts, tmp_path, name, beside, files, message):
    with pytest.raises(ModelError, match=message):
        tokenmill.load(write(tmp_path, parts, name, beside, files))


@pytest.mark.parametrize(
    ("name", "values"), [("NllbTokenizer", {}), ("OwnTokenizer", {}), ("DebertaTokenizer", {"add_prefix_space": True})]
)
def test_a_kind_runs_the_file_of_a_refused_folder(sample_tokenizer, tmp_path, name, values):
    write(tmp_path, sample_tokenizer.parent, name, config(**values), {"tokenizer.json": "tokenizer.json"})
    with pytest.raises(ModelError, match=f"{name}.* hf_tokenizer"):
        tokenmill.load(tmp_path)
    assert tokenmill.load(tmp_path, kind="hf_tokenizer").fingerprint == tokenmill.load(sample_tokenizer).fingerprint


def test_the_markers_of_a_class_are_added_to_a_file_that_lacks_them(sample_tokenizer, tmp_path):
    write(tmp_path, sample_tokenizer.parent, "RobertaTokenizer", files={"tokenizer.json": "tokenizer.json"})
    assert marked(tokenmill.load(tmp_path), "the") == AutoTokenizer.from_pretrained(tmp_path)("the")["input_ids"]


def test_settings_saved_on_windows(parts, tmp_path):
    expected = tokenmill.load(write(tmp_path, parts, "LlamaTokenizer", config(add_bos_token=True))).fingerprint
    file = tmp_path / "tokenizer_config.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b",", b",\r\n"))
    assert tokenmill.load(tmp_path).fingerprint == expected


def test_options_of_the_file_need_its_kind(parts, tmp_path):
    with pytest.raises(ConfigError, match=r"'nbest'.* to spm"):
        tokenmill.load(write(tmp_path, parts, "T5Tokenizer"), nbest=2)


def test_vocab_json_and_merges_alone(parts, tmp_path):
    theirs = AutoTokenizer.from_pretrained(write(tmp_path / "named", parts, "GPT2Tokenizer"))
    ours = tokenmill.load(write(tmp_path / "alone", parts, None, files=FILES["GPT2Tokenizer"]))
    assert ours.encode_arrow(TEXTS)["input_ids"].to_pylist() == theirs(TEXTS, split_special_tokens=True)["input_ids"]
    assert ours.path_used == "engine"
    assert "<|endoftext|>" in ours.special_tokens
    with (tmp_path / "alone" / "merges.txt").open("a", encoding="utf-8") as merges:
        merges.write(". Ċ\n")
    (tmp_path / "alone" / "vocab.json").write_text(json.dumps({**theirs.get_vocab(), ".Ċ": len(theirs)}))
    with pytest.raises(ModelError, match="not as in GPT-2"):
        tokenmill.load(tmp_path / "alone")


def test_tekken(parts, tmp_path):
    from transformers.integrations.mistral.tokenizer import MistralConverter

    ours = tokenmill.load(write(tmp_path, parts, None, files={"tekken.json": "mistral.json"}))
    theirs = MistralConverter(str(tmp_path / "tekken.json")).converted()
    assert ours.vocab.token_to_idx == theirs.get_vocab()
    theirs.encode_special_tokens = True
    assert ours.encode_arrow(TEXTS)["input_ids"].to_pylist() == [theirs.encode(text).ids for text in TEXTS]
    assert (ours.path_used, marked(ours, ""), ours.eos_id, ours.pad_id) == ("engine", [1], 2, 4)
    assert tokenmill.load(parts / "mistral.json").fingerprint == ours.fingerprint


def test_chat_templates_come_from_files_before_settings(parts, tmp_path):
    listed = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    write(tmp_path, parts, "GPT2Tokenizer", config(chat_template=listed))
    assert tokenmill.load(tmp_path).chat_templates == {"default": "A", "tool_use": "B"}
    (tmp_path / "chat_template.jinja").write_bytes(b"C\r\n")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "rag.jinja").write_text("D")
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenmill.load(tmp_path).chat_templates == theirs.chat_template == {"default": "C\n", "rag": "D"}


def test_a_wrapped_tokenizer_keeps_its_conventions(parts, tmp_path):
    source = AutoTokenizer.from_pretrained(write(tmp_path, parts, "GPT2Tokenizer"))
    source.add_tokens(["<think>"])
    before = tokenmill.wrap(source).fingerprint
    source.padding_side, source.truncation_side, source.chat_template = "left", "left", "A"
    ours = tokenmill.wrap(source)
    assert (ours.padding_side, ours.truncation_side, ours.chat_templates) == ("left", "left", {"default": "A"})
    assert (ours.named_tokens, ours.fingerprint) == (source.special_tokens_map, before)
    assert ours.added_tokens == {"<|endoftext|>": True, "<think>": False}


@pytest.mark.parametrize("name", ["RobertaTokenizerFast", "BertTokenizer", "LlamaTokenizer", "T5Tokenizer"])
@pytest.mark.parametrize("skip", [True, False])
def test_decoding_keeps_or_skips_special_tokens_as_transformers_does(parts, tmp_path, name, skip):
    folder = write(tmp_path, parts, name, config(add_bos_token=True, add_eos_token=True))
    theirs, ours = AutoTokenizer.from_pretrained(folder), tokenmill.load(folder)
    ids = theirs("the mill", "turns all day")["input_ids"]
    expected = theirs.decode(ids, skip_special_tokens=skip)
    assert ours.decode([[-100, *ids, -100], [-100]], skip_special_tokens=skip) == [expected, ""]
    assert ours.decode(theirs.convert_ids_to_tokens(ids), skip_special_tokens=skip) == expected


def test_decoding_special_tokens_of_the_other_kinds(make):
    t5, words = make("t5"), make("whitespace")
    ids = [*t5.encode("the", int), t5.max_id, *t5.encode("mill", int), t5.eos_id, -100]
    assert (t5.decode(ids), t5.decode(ids, skip_special_tokens=False)) == ("the mill", "the<extra_id_0> mill</s>")
    ids = [*words.encode("the", int), words.eos_id, -100]
    assert (words.decode(ids), words.decode(ids, skip_special_tokens=True)) == ("the </s>", "the")
