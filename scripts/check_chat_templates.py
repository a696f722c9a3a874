"""Hold chat rows against transformers and TRL, for every stock template in the trl package.

    pip install --no-deps --target /tmp/trl trl
    python scripts/check_chat_templates.py /tmp/trl/trl/chat_templates [NAME...]

Each template gets a small tokenizer that has the template's control tokens, and the same generated chats.
- Ids: each row equals `apply_chat_template` of the chat, or of the chat up to the row's turn.
- Masks: each equals that of TRL's patched copy (or the template's own generation blocks), wherever the patch keeps the
  text, but for the kinds of difference in `DIFFERENCES`.
- Rules: the masks from kept rules and placeholders equal those worked out afresh from each chat's real text.
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import compress
from pathlib import Path

import pyarrow as pa
import tokenizers
from transformers import PreTrainedTokenizerFast

import tokenmill
from tokenmill.errors import ConfigError
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.chat.renderer import Renderer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chats import generate_chats

SAMPLE = Path(__file__).parents[1] / "samples" / "tokenizer.json"
CONTROL = re.compile(
    r"<[|｜][^<>\s'\"]+>|<[a-z_]+\|>|</?(?:think|tool_call|tool_response|\w+_of_\w+)>|\[/?[A-Z_]{3,}\]"
)
DIFFERENCES = {
    "after the stop": "TRL trains what follows the stop token, which the model never produces",
    "in the prompt": "TRL trains text that the generation prompt supplies",
    "not in the prompt": "TRL leaves out text that the prompt lacks, so that the model must produce it",
    "in an earlier row": "TRL runs an earlier turn into this one, and here that turn has a row of its own",
}


def make_tokenizer(source, folder):
    library = tokenizers.Tokenizer.from_file(str(SAMPLE))
    roles = [f"<|{role}|>" for role in ("system", "user", "assistant", "tool")] if "'<|' +" in source else []
    library.add_special_tokens(sorted({"<s>", "</s>", *roles, *CONTROL.findall(source)}))
    reference = PreTrainedTokenizerFast(tokenizer_object=library, bos_token="<s>", eos_token="</s>")
    reference.chat_template = source
    reference.save_pretrained(folder)
    return reference, tokenmill.load(folder, engine=False)


def our_rows(tokenizer, chats):
    builder = ExampleBuilder.from_keywords(tokenizer, chat_column="messages")
    columns = {name: [json.dumps(chat.get(name, [])) for chat in chats] for name in ("messages", "tools")}
    rows, reasons = defaultdict(list), {}
    batch = pa.record_batch({**columns, "number": list(range(len(chats)))})
    for made in builder.start().build([batch], lambda _, row, reason: reasons.update({row: reason})):
        for row in made.to_pylist():
            rows[row["number"]].append((row["input_ids"], [label != -100 for label in row["labels"]]))
    return rows, reasons


def afresh(tokenizer, chats):
    """With no placeholders there are no rules either."""
    keep, Renderer._keep = Renderer._keep, lambda *_: None
    try:
        return our_rows(tokenizer, chats)[0]
    finally:
        Renderer._keep = keep


def unusual_chats(rng):
    """Chats with a repeated or empty message, a late system prompt, or no last answer."""
    chats = generate_chats(rng, 30)
    for number, chat in enumerate(chats):
        messages, at = chat["messages"], rng.randrange(1, len(chat["messages"]))
        extra = [messages[at]], [{"role": "system", "content": "so"}], [{"role": "user", "content": "so"}]
        if number % 5 < 3:
            place = len(messages) if number % 5 == 2 else at
            messages[place:place] = extra[number % 5]
        else:
            messages[at]["content"] = "\n" * (number % 2)
    return chats


def apply(reference, messages, tools, **options):
    try:
        return reference.apply_chat_template(messages, tools=tools, return_dict=True, **options)
    except Exception:
        return None


def runs(flags):
    edges = [at for at, pair in enumerate(zip([False, *flags], [*flags, False], strict=True)) if pair[0] != pair[1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


def explain(reference, chat, ids, ours, theirs):
    """The kind of each stretch in which two masks differ, judged by transformers' own prompts."""
    turns = [at for at, message in enumerate(chat["messages"]) if message["role"] == "assistant"]
    prompts = [
        apply(reference, chat["messages"][:turn], chat.get("tools"), add_generation_prompt=True) for turn in turns
    ]
    starts = set()
    for prompt in filter(None, prompts):
        shared = next((at for at, pair in enumerate(zip(prompt["input_ids"], ids)) if pair[0] != pair[1]), None)  # noqa: B905
        starts.add(len(prompt["input_ids"]) if shared is None else shared)
    special = set(reference.added_tokens_decoder)
    for start, stop in runs([theirs[at] and not ours[at] for at in range(len(ids))]):
        blank = not reference.decode(ids[start:stop], skip_special_tokens=True).strip()
        if stop in starts:
            yield "in the prompt", ids[start:stop]
        else:
            yield "after the stop" if blank and ours[start - 1] and ids[start - 1] in special else None, ids[start:stop]
    for start, stop in runs([ours[at] and not theirs[at] for at in range(len(ids))]):
        yield "not in the prompt" if start in starts else None, ids[start:stop]


def check(path, chats, totals, kinds):
    source = path.read_text()
    patched = path.with_name(f"{path.stem}_training.jinja")
    oracle = source if re.search(r"\{%-?\s*generation", source) else patched.read_text() if patched.exists() else None
    with tempfile.TemporaryDirectory() as folder:
        reference, tokenizer = make_tokenizer(source, folder)
        rows, reasons = our_rows(tokenizer, chats)
        fresh, unusual = afresh(tokenizer, chats), unusual_chats(random.Random(1))
        if our_rows(tokenizer, unusual)[0] != afresh(tokenizer, unusual):
            yield "(unusual)", "the rules give other rows than the definition"
    for number, chat in enumerate(chats):
        messages, tools, made = chat["messages"], chat.get("tools"), rows[number]
        if made != fresh[number]:
            yield number, "the rules give other rows than the definition"
        if (whole := apply(reference, messages, tools)) is None:
            totals["chats that transformers cannot render"] += 1
            continue
        if number in reasons:
            yield number, f"refused: {reasons[number]}"
            continue
        turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        wanted = [whole] if len(made) == 1 else [apply(reference, messages[: turn + 1], tools) for turn in turns]
        # A turn that is cut out of its chat gains the stop token that the next message would have brought.
        if len(made) != len(wanted) or not all(
            ids == want["input_ids"] or (want is not wanted[-1] and ids[:-1] == want["input_ids"])
            for (ids, _), want in zip(made, wanted, strict=True)
        ):
            text = reference.decode(whole["input_ids"])
            if re.search(r"""['"]type['"]: ['"]text['"]""", text) or not all(
                part in text for part in texts_of(messages)
            ):
                totals["chats whose text transformers garbles or drops"] += 1
            else:
                yield number, f"other ids:\n{reference.decode(made[-1][0])!r}\n{text!r}"
            continue
        totals["rows with equal ids"] += len(made)
        ids, ours = made[-1]
        masked = oracle and apply(reference, messages, tools, chat_template=oracle, return_assistant_tokens_mask=True)
        if not masked or masked["input_ids"] != ids:
            continue
        theirs = list(map(bool, masked["assistant_masks"]))
        if len(made) > 1:  # the earlier turns have rows of their own
            earlier = max((stop for _, stop in runs(theirs) if stop < ours.index(True)), default=0)
            theirs[:earlier] = [False] * earlier
        totals["masks compared"] += 1
        totals["masks equal"] += ours == theirs
        for kind, tokens in explain(reference, chat, ids, ours, theirs) if ours != theirs else ():
            words = re.split(r"<[^<>\s]+>", reference.decode(tokens))[0]
            trained = (reference.decode(list(compress(*row))) for row in made[:-1])
            if words.startswith("so") and any(words.strip() in text for text in trained):
                kinds["in an earlier row", "its text"].add(path.stem)
            elif kind is None:
                yield number, f"the masks differ on {reference.decode(tokens)!r}"
            else:
                kinds[kind, reference.decode(tokens)].add(path.stem)


def texts_of(messages):
    """But for an assistant's plain text, which may hold reasoning for the template to drop."""
    for message in messages:
        if isinstance(content := message["content"], list):
            yield from (part["text"].strip() for part in content)
        elif message["role"] in ("system", "user"):
            yield content.strip()


def main(folder, *names):
    paths = [path for path in sorted(Path(folder).glob("*.jinja")) if not path.stem.endswith("_training")]
    chats = generate_chats(random.Random(0), 36)
    totals, kinds, failed = Counter(), defaultdict(set), 0
    for path in (path for path in paths if not names or path.stem in names):
        try:
            faults = list(check(path, chats, totals, kinds))
        except ConfigError as error:
            print(f"{path.stem}: REFUSED: {error}")
            totals["templates refused"] += 1
            continue
        totals["templates that work"] += not faults
        failed += bool(faults)
        for number, fault in faults[:2]:
            print(f"{path.stem}: chat {number} (of {len(faults)} faults): {fault}", flush=True)
    for kind, why in DIFFERENCES.items():
        found = {text: stems for (other, text), stems in kinds.items() if other == kind}
        print(f"\n{why}: {len(set().union(*found.values()))} templates")
        for text, stems in sorted(found.items(), key=lambda item: -len(item[1]))[:12]:
            print(f"  {text!r}: {', '.join(sorted(stems)[:6])}{' ...' * (len(stems) > 6)}")
    print("", *(f"{count:6,} {what}" for what, count in totals.items()), sep="\n")
    return 1 if failed or not totals["rows with equal ids"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
