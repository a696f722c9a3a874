import random

import pytest
import tokenizers
from support.passages import PROSE, SCRIPTS, check_contract, mixed_text

import tokenmill
from tokenmill.errors import ConfigError, RowError
from tokenmill.kernels import interpreted

WORDS, CHARACTERS = tokenmill.load("whitespace"), tokenmill.wrap(list)


def cut(tokenizer, text, max_tokens, **options):
    return [passage.text for passage in tokenizer.passages(text, max_tokens, **options)]


def random_cases(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        max_tokens = rng.choice([12, 20, 48])
        options = {"overlap": rng.choice([0, 0, 3, max_tokens - 5]), "markdown": rng.random() < 0.4}
        yield mixed_text(rng, rng.choice([1, 8, 20])), max_tokens, options | {"fill": rng.random() < 0.3}


@pytest.mark.parametrize("name", [name for name in tokenmill.list_all() if name != "mt3_vocab"])
def test_every_kind_of_tokenizer_keeps_the_contract(make, name):
    tokenizer = make(name, engine=False)
    markers = len(tokenizer.markers.single.before + tokenizer.markers.single.after)
    scripts = [(text * 8, 24, {"overlap": overlap}) for text in SCRIPTS.values() for overlap in (0, 6)]
    for text, max_tokens, options in [*scripts, *random_cases(name, 8)]:
        passages = tokenizer.passages(text, max_tokens, **options)
        check_contract(
            text, passages, lambda part: len(tokenizer.encode(part)), markers, max_tokens, options["overlap"]
        )


@pytest.mark.parametrize("repo", ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"])
def test_real_models_keep_the_contract_with_a_prefix(hub_file, repo):
    tokenizer, reference = tokenmill.load(hub_file(repo)), tokenizers.Tokenizer.from_file(str(hub_file(repo)))
    reference.no_truncation(), reference.no_padding()
    reference.encode_special_tokens = True

    def count(text):
        return len(reference.encode(text, add_special_tokens=False))

    for text, max_tokens, options in random_cases(repo, 40):
        passages = tokenizer.passages(text, max_tokens + 2, prefix="passage: ", **options)
        check_contract(text, passages, count, 2, max_tokens + 2, options["overlap"], "passage: ")


def test_the_compiled_kernel_cuts_as_its_source_does(sample_tokenizer, monkeypatch):
    tokenizer, results = tokenmill.load(sample_tokenizer), []
    for compiled in (False, True):
        monkeypatch.setattr(interpreted, "_should_compile", lambda *_, compiled=compiled: compiled)
        results.append([tokenizer.passages(text, size, **options) for text, size, options in random_cases(0, 60)])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a b c d e\n\nf\ng. H, i j k", "a b c d e"),
        ("a b c d e\r\n \r\nf\r\ng. H, i j k", "a b c d e"),
        ("a b c d e\nf. G, h i j k", "a b c d e"),
        ('a b c d "e." F, g h i j k', 'a b c d "e."'),
        ("a b c d e, f g h i j k", "a b c d e,"),
        ("a b c d e f g h i j k", "a b c d e f g h"),
        ("a b c d e. Now Dr. Who, e.g. Him i j k", "a b c d e."),
        ("a\n\nb c d e. F g h i j k", "a\n\nb c d e."),  # that blank line would leave the passage almost empty
        ("a b c. D e f, g h i j k", "a b c."),
    ],
)
def test_a_passage_ends_at_the_best_boundary(text, first):
    assert cut(WORDS, text, 8)[0] == first


def test_fill_passes_over_a_blank_line_but_not_into_a_sentence():
    assert cut(WORDS, "a b c d e\n\nf g. H i j k", 8, fill=True) == ["a b c d e\n\nf g.", "H i j k"]


def test_text_without_spaces_is_cut_at_its_own_marks():
    assert cut(CHARACTERS, "他问：“好了吗？”没有，人回答。水轮整夜转动，磨坊在河边", 12) == [
        "他问：“好了吗？”",
        "没有，人回答。",
        "水轮整夜转动，磨坊在河边",
    ]


@pytest.mark.parametrize("glyph", ["👩‍👩‍👧", "🇹🇭", "👍🏽", "e\u0301", "น้ำ", "แม่"])
@pytest.mark.parametrize("overlap", [0, 5])
def test_a_glyph_of_several_characters_stays_whole(glyph, overlap):
    assert {text.replace(glyph, "") for text in cut(CHARACTERS, glyph * 20, 11, overlap=overlap)} == {""}


def test_an_overlap_starts_at_a_sentence_or_else_a_word():
    assert cut(WORDS, "a b c d. E f. G h i j k", 6, overlap=3)[:2] == ["a b c d. E f.", "E f. G h i j"]
    assert cut(WORDS, "a b c d e f g", 4, overlap=2) == ["a b c d", "c d e f", "e f g"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markdown_headings_start_passages_and_fenced_code_stays_whole(newline):
    code = "````sh\n# no heading\n\n```\nb c d e f\n````"
    sections = ["Before.", "# One\n\n## Two\nText.", "Three\n-----\na b c", code + "\n#tag", "### Four"]
    text = "\n\n".join(sections).replace("\n", newline)
    assert cut(WORDS, text, 12, markdown=True) == [part.replace("\n", newline) for part in sections]
    assert cut(WORDS, text, 100) == [text]


@pytest.mark.parametrize("text", [PROSE * 4, SCRIPTS["endless word"] * 800, " ".join(PROSE.split(".")).lower() * 4])
def test_passages_that_are_cut_again_stay_full(sample_tokenizer, text):
    sizes = [passage.token_count for passage in tokenmill.load(sample_tokenizer).passages(text, 64)]
    assert sum(sizes) / len(sizes) > 0.75 * 64


def test_a_texts_passages_do_not_depend_on_its_batch(sample_tokenizer):
    tokenizer, rng = tokenmill.load(sample_tokenizer), random.Random(1)
    texts = [SCRIPTS["chinese"] * 200, *(mixed_text(rng, 20) for _ in range(40))]
    options = {"max_tokens": 24, "overlap": 3, "markdown": True}
    assert tokenizer.passages(texts, **options) == [tokenizer.passages(text, **options) for text in texts]


def test_several_texts_give_a_list_for_each():
    assert WORDS.passages([" é a ", " \n", "", "b"], 1) == [[("é", 1, 2, 1), ("a", 3, 4, 1)], [], [], [("b", 0, 1, 1)]]
    assert WORDS.passages([], 4, overlap=1, markdown=True) == WORDS.passages("", 4, overlap=1) == []


def test_a_budget_that_cannot_be_kept_is_refused(make, sample_tokenizer):
    with pytest.raises(ConfigError, match=r"beside the markers \(2\) and the overlap \(6\); it must be at least 9"):
        make("hf_wordpiece").passages("a", 8, overlap=6)
    with pytest.raises(RowError, match="row 1: the character '🦉' alone makes a passage of 3 tokens"):
        tokenmill.load(sample_tokenizer).passages(["a", "rye 🦉"], 2)
