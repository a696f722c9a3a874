"""The models that the engine is measured on, and the table of docs/models.md.

For that table each popular model runs on nine corpora, with offsets and an empty cache, beside its library and beside
each peer's ids alone. Each corpus's first documents are compared with the library. `--quick` takes about 5 minutes.
"""

import functools
import io
import json
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import CACHE, MB, ROOT, Bench, peer_python
from benchmarks.popular import POPULAR, from_package, tokenizer_file

CORPORA = ("en", "code", "multi", "zh")
FOLDER = CACHE / "models"
LANGUAGES = {
    "en": "English", "code": "Code", "zh": "Chinese", "ja": "Japanese", "ko": "Korean",
    "th": "Thai", "ar": "Arabic", "hi": "Hindi", "bn": "Bengali",
}  # fmt: skip
CONTESTANT = Path(__file__).with_name("models_contestant.py")


def hub(repo: str, model_file: str | None = None, *, use_model_file: bool = False) -> dict[str, str]:
    from huggingface_hub import hf_hub_download

    files = {"json": hf_hub_download(repo, "tokenizer.json")}
    if model_file:
        files["model"] = hf_hub_download(repo, model_file)
    return {**files, "spec": files["model" if use_model_file else "json"]}


def llama(generation: int) -> dict[str, str]:
    from tokenmill.engine.split_patterns import PATTERNS

    pattern = PATTERNS["llama3" if generation == 3 else "o200k"]
    ranks = from_package("llama-models", f"llama_models/llama{generation}/tokenizer.model")
    converted = FOLDER / f"llama{generation}.json"
    if not converted.exists():
        from transformers.convert_slow_tokenizer import TikTokenConverter

        TikTokenConverter(vocab_file=str(ranks), pattern=pattern).converted().save(str(converted))
    return {"spec": str(converted), "json": str(converted), "ranks": str(ranks), "pattern": pattern}


def mistral(form: str) -> dict[str, str]:
    model, converted = (
        from_package("mistral-common", "mistral_common/data/tokenizer.model.v1"),
        FOLDER / "mistral.json",
    )
    if not converted.exists():
        from sentencepiece import SentencePieceProcessor
        from tokenizers import Tokenizer, models, normalizers
        from transformers.tokenization_utils_base import generate_merges

        library = SentencePieceProcessor(model_file=str(model))
        ids = {library.id_to_piece(id_): id_ for id_ in range(len(library))}
        merges = generate_merges(ids, {piece: library.get_score(id_) for piece, id_ in ids.items()})
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.save(str(converted))
    files = {"model": str(model), "json": str(converted)}
    return {**files, "spec": files[form]}


def _nmt_codes(bench: Bench) -> str:
    from subword_nmt.learn_bpe import learn_bpe

    codes = io.StringIO()
    learn_bpe(io.StringIO(" ".join(" ".join(bench.texts("en", 0.5)).split())), codes, 2000)
    (bench.scratch / "en.codes").write_bytes(codes.getvalue().encode())
    return f"subword_nmt:{bench.scratch / 'en.codes'}"


def _yttm_model(bench: Bench) -> str:
    sys.path.append(str(ROOT / "tests"))
    from support.models import write_yttm

    write_yttm(bench.texts("en", 2) + bench.texts("multi", 2), bench.scratch / "yttm.model", 16_000)
    return str(bench.scratch / "yttm.model")


def every_kind(bench: Bench, names: Iterable[str]) -> dict[str, tuple[str, dict[str, object]]]:
    """The SPEC and the options of these `MODELS`, and of each kind of tokenizer that has no peer."""
    bert = "google-bert/bert-base-uncased"
    return {
        **{name: (MODELS[name]()["spec"], {}) for name in names},
        "Llama 3 ranks": (llama(3)["ranks"], {}),
        "Moses, Chinese": ("moses:zh", {}),
        "spaCy": ("spacy", {}),
        "subword-nmt": (_nmt_codes(bench), {}),
        "YouTokenToMe": (_yttm_model(bench), {}),
        "bert_full": (f"bert_full:{bert}", {"do_lower_case": True}),
        **{name: (f"{name}:{bert}", {}) for name in ("bert_wordpiece", "ort_wordpiece")},
        **{name: (name, {}) for name in ("bert_basic", "unicode_char", "unicode_decode", "whitespace_bytes")},
    }


_T5, _XLMR = ("google-t5/t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
MODELS = {
    "GPT-2": functools.partial(hub, "openai-community/gpt2"),
    "Llama 3": functools.partial(llama, 3),
    "BERT uncased": functools.partial(hub, "google-bert/bert-base-uncased"),
    "T5 .model": functools.partial(hub, *_T5, use_model_file=True),
    "Mistral .model": functools.partial(mistral, "model"),
    "XLM-R .json": functools.partial(hub, *_XLMR),
    "Moses": lambda: {"spec": "moses:en"},
    "White space": lambda: {"spec": "whitespace"},
    "jieba": lambda: {"spec": "jieba"},
    "XLM-R .model": functools.partial(hub, *_XLMR, use_model_file=True),
    "T5 .json": functools.partial(hub, *_T5),
    "RoBERTa": functools.partial(hub, "FacebookAI/roberta-base"),
    "SmolLM2": functools.partial(hub, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "Llama 4": functools.partial(llama, 4),
    "BERT cased": functools.partial(hub, "google-bert/bert-base-cased"),
    "BERT multilingual": functools.partial(hub, "google-bert/bert-base-multilingual-cased"),
    "Mistral .json": functools.partial(mistral, "json"),
    "GPT-1": functools.partial(hub, "openai-community/openai-gpt"),
}


def _contest(
    python: str | Path, name: str, model: str, corpora: list[Path], compared: int = 0, passes: int = 0
) -> dict | None:
    """What `models_contestant.py` prints, or None if this library cannot run the model."""
    command = [python, CONTESTANT, name, tokenizer_file(model), str(compared), str(passes), *corpora]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{name} cannot run {model}: {(done.stderr.splitlines() or [''])[-1][:150]}", file=sys.stderr)
    return None if done.returncode else json.loads(done.stdout)


def _fastest_peers(python: Path, model: str, corpora: list[Path], passes: int) -> list[float]:
    """The best rate on each corpus. Loading takes a peer seconds, so only those near the lead are timed from cold."""
    from benchmarks.engine import FROM_JSON

    best = dict.fromkeys(corpora, 0.0)
    rough = {
        name: {corpus: cell["rate"] for corpus, cell in zip(corpora, found["cells"], strict=True)}
        for name in FROM_JSON
        if (found := _contest(python, name, model, corpora))
    }
    near = 1.0 if passes == 1 else 0.7
    for name, rates in rough.items():
        leading = [c for c in corpora if rates[c] >= near * max(other[c] for other in rough.values())]
        if leading and (found := _contest(python, name, model, leading, passes=passes)):
            best |= {c: max(best[c], cell["rate"]) for c, cell in zip(leading, found["cells"], strict=True)}
    return list(best.values())


def _row(peers_python: Path, corpora: list[Path], compared: int, passes: int, model: str) -> tuple[list[str], bool]:
    """A model's cells, and whether it ran on the engine with the library's results."""
    _contest(sys.executable, "tokenmill", model, [])  # stores the model's tables, as any first run does
    ours = _contest(sys.executable, "tokenmill", model, corpora, compared, passes)
    library = _contest(sys.executable, "library", model, corpora, compared)
    if ours is None or library is None:
        return ["failed"], False
    cells, times, documents, peers = [], [], [], _fastest_peers(peers_python, model, corpora, passes)
    for our, their, peer in zip(ours["cells"], library["cells"], peers, strict=True):
        ratio = our["rate"] / max(peer, their["rate"])
        cells.append(f"{our['rate']:.0f} ({ratio:.1f}x)" if ratio >= 1 else f"{our['rate']:.0f} (**{ratio:.2f}x**)")
        times.append(our["rate"] / their["rate"])
        documents += [a != b for a, b in zip(our["digests"], their["digests"], strict=True)]
    cells += f"{min(times):.0f}x", f"{ours['loading']:.1f} s", f"{sum(documents)} of {len(documents):,}"
    return cells, not any(documents)


def run(bench: Bench) -> None:
    from benchmarks.engine import PEERS

    timed, compared, passes, at_once = (4, MB // 20, 1, 2) if bench.quick else (20, 2 * MB, 2, 1)
    corpora, failures = [bench.sample(language, timed) for language in LANGUAGES], []
    measure = functools.partial(_row, peer_python("engine", *PEERS), corpora, compared, passes)
    for model in POPULAR:
        tokenizer_file(model)
    print("\n### Popular models: MB per CPU-second with offsets (and times the fastest peer without them)\n")
    titles = [*LANGUAGES.values(), "Least times the library", "Loading", "Documents that differ"]
    print(f"| Model | {' | '.join(titles)} |\n|---|{'---:|' * len(titles)}")
    with ThreadPoolExecutor(at_once) as pool:
        for model, (cells, right) in zip(POPULAR, pool.map(measure, POPULAR), strict=True):
            print(f"| {model} | {' | '.join(cells)} |", flush=True)
            failures += [] if right else [model]
    if failures:
        sys.exit(f"not on the engine, or not as the library: {', '.join(failures)}")
