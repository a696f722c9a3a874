"""transformers' tokenizer classes. A folder names one, and it decides what the folder's files and settings mean."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from tokenmill.tokenizers.conventions import Side

Family = Literal["generic", "other", "bert", "gpt2", "llama", "gemma", "t5", "xlm_roberta"]


class TokenizerClass(NamedTuple):
    """`generic` runs a tokenizer.json as it is written. `other` is known only together with its tokenizer.json."""

    family: Family
    tokens: Mapping[str, str] = {}  # the named tokens that the settings may leave out
    frame: tuple[str | None, str] | None = None  # the roles that it always puts before and after a text
    padding_side: Side = "right"


def _tokens(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_END = "<|endoftext|>"
_GPT2 = _tokens(bos=_END, eos=_END, unk=_END)
_BERT = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ROBERTA = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_GEMMA = _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
_CLS_SEP = ("cls_token", "sep_token")

GENERIC = "TokenizersBackend"
# Left out on purpose: those whose markers follow a language setting (MBart, Nllb, SeamlessM4T), and those that
# split text in Python whatever their tokenizer.json says (RoFormer, BertJapanese, Phobert).
CLASSES = {
    GENERIC: TokenizerClass("generic"),
    "Bert": TokenizerClass("bert", _BERT, _CLS_SEP),
    "MPNet": TokenizerClass("bert", _ROBERTA | _tokens(unk="[UNK]"), _CLS_SEP),
    "GPT2": TokenizerClass("gpt2", _GPT2),
    "GPTNeoX": TokenizerClass("gpt2", _GPT2 | _tokens(pad="<|padding|>")),
    "Qwen2": TokenizerClass("gpt2", _tokens(eos=_END, unk=_END, pad=_END)),
    "Roberta": TokenizerClass("gpt2", _ROBERTA, _CLS_SEP),
    "Llama": TokenizerClass("llama", _tokens(bos="<s>", eos="</s>", unk="<unk>"), padding_side="left"),
    "Gemma": TokenizerClass("gemma", _GEMMA, padding_side="left"),
    "T5": TokenizerClass("t5", _tokens(eos="</s>", unk="<unk>", pad="<pad>"), (None, "eos_token")),
    "XLMRoberta": TokenizerClass("xlm_roberta", _ROBERTA, ("bos_token", "eos_token")),
    **dict.fromkeys(("CodeLlama", "Cohere", "Siglip2", "XLNet"), TokenizerClass("other", padding_side="left")),
    **dict.fromkeys(
        (
            *("Albert", "Barthez", "BigBird", "Blenderbot", "Bloom", "CLIP", "Camembert", "CodeGen", "Deberta"),
            *("DebertaV2", "FNet", "Funnel", "Herbert", "LayoutLMv2", "LayoutLMv3", "Luke", "Nougat", "OpenAIGPT"),
            *("Pegasus", "Qwen3_5", "Reformer", "RemBert", "Splinter", "Whisper", "XGLM"),
        ),
        TokenizerClass("other"),
    ),
}


def _each(names: Mapping[str, str]) -> dict[str, str]:
    return {other: name for name, others in names.items() for other in others.split()}


_OTHER_NAMES = _each(
    {
        GENERIC: "PreTrained PythonBackend MistralCommonBackend",
        "Bert": "ConvBert DistilBert DPRContextEncoder DPRQuestionEncoder DPRReader Electra LayoutLM Lxmert "
        "MobileBert SqueezeBert",
        "Roberta": "Bart LED Longformer Mvp",
        "T5": "MT5",
    }
)
# For these model types transformers passes over the class that the folder names.
_OVERRULING_TYPES = _each(
    {
        GENERIC: "ernie4_5 ernie4_5_moe glm glm4 glm4_moe gpt_bigcode granite granitemoe granitemoehybrid jamba llava "
        "llava_next minimax_m2 ministral ministral3 mistral mistral3 mixtral modernbert nemotron olmo2 olmo3 "
        "persimmon phi3 phi3_v phimoe pixtral smolvlm stablelm umt5 vipllava xlm-roberta-xl",
        "Qwen2": "qwen2",
        "Qwen3_5": "qwen3_5 qwen3_5_moe",
    }
)
_DEFAULT_OF_TYPE = _each(
    {
        GENERIC: "llama",
        "Bert": "bert convbert distilbert electra ernie layoutlm megatron-bert mobilebert nomic_bert squeezebert",
        "MPNet": "mpnet",
        "GPT2": "codegen dbrx gpt2 gpt_neo gptj opt phi starcoder2",
        "GPTNeoX": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv",
        "Qwen2": "qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe qwen3_next qwen3_vl",
        "Roberta": "bart data2vec-text led longformer roberta",
        "Gemma": "gemma gemma2 gemma3 gemma3_text gemma3n recurrent_gemma",
        "T5": "mt5 switch_transformers t5",
        "XLMRoberta": "xlm-roberta xmod",
        "Cohere": "cohere cohere2",
        "XLNet": "xlnet",
        "MBart": "mbart",
    }
)


def class_name(declared: str | None, model_type: str | None) -> str | None:
    """The short name of the class that `AutoTokenizer` picks, which `CLASSES` may lack. None if nothing says."""
    if model_type in _OVERRULING_TYPES:
        return _OVERRULING_TYPES[model_type]
    if declared is None:
        return _DEFAULT_OF_TYPE.get(model_type or "")
    name = declared.removesuffix("Fast").removesuffix("Tokenizer")
    return _OTHER_NAMES.get(name, name)
