"""Chats to pieces of text, each marked with who wrote it and whether it is trained."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from tokenmill.errors import ConfigError
from tokenmill.rows.chat import placeholders
from tokenmill.rows.chat.messages import AUTHORED, REASONING, BadChat, Message, as_json
from tokenmill.rows.chat.outlines import Numbered, Outline, Outliner, number
from tokenmill.rows.chat.placeholders import PLACEHOLDER, Learned, NeedsText, Watcher
from tokenmill.rows.chat.probes import Dialect, Frame
from tokenmill.rows.chat.template import ChatTemplate, Rendered
from tokenmill.rows.chat.turns import Chat, Row, TurnFinder

# A piece's flags: who wrote it, plus TRAINED.
BY_TEMPLATE, BY_AUTHOR, BY_USER, TRAINED = 0, 1, 2, 4

_CACHE_BYTES = 2**24
_MOST_VARIANTS = 32
_LONGEST_CHAT = 2**30  # bytes in all its rows


class Form(NamedTuple):
    """The rows of every chat of one outline, with blanks for its texts."""

    fill: Callable[[list[bytes]], Sequence[bytes]]  # the pieces, from the texts followed by `fixed`
    fixed: list[bytes]
    escaped: list[tuple[int, int]]  # the texts that are also needed in another form, which follow `fixed`
    flags: bytes  # of each piece
    row_sizes: list[int]  # in pieces
    unstopped: bool
    omits: bool


@dataclass
class Pieces:
    """The rows of many chats."""

    texts: list[bytes] = field(default_factory=list)
    forms: list[Form] = field(default_factory=list)  # of each chat

    def add(self, form: Form, texts: list[bytes]) -> None:
        if len(form.row_sizes) > 1 and len(form.row_sizes) * sum(map(len, texts)) > 2 * _LONGEST_CHAT:
            raise BadChat(f"a row for each of its {len(form.row_sizes):,} turns would make over 1 GiB of text")
        texts += form.fixed
        for text, how in form.escaped:
            texts.append(placeholders.in_form(texts[text], how))
        self.texts += form.fill(texts)
        self.forms.append(form)


class Renderer:
    """Renders chats with one template. Threads may share it.

    `added` maps each token that is found in text before anything else to whether it is special. With `guard`, some of
    them are control tokens, which no text can spell.
    """

    def __init__(
        self, template: ChatTemplate, added: Mapping[str, bool], loss_on: str, append_stop: bool, guard: bool
    ) -> None:
        self._template, self._dialect = template, Dialect(template)
        self.frame = Frame(template, self._dialect, [token for token in added if token.strip()])
        printed = template.literal_text + self.frame.printed
        self.controls: Collection[str] = {
            token
            for token, special in added.items()
            if guard and len(token.strip()) > 1
            if special or token in printed or token.startswith(("<|", "<｜"))
        }
        self.turn_tokens = {token for token in self.controls if token in self.frame.turn_marks}
        self._finder = TurnFinder(self.frame, loss_on, append_stop)
        self._watcher, self._lock = Watcher(), template.lock
        self._settings = added, loss_on, append_stop, guard
        self._variants: dict[str, Renderer] = {}  # by the variables that records set
        self._start_over()

    def _start_over(self) -> None:
        self._outliner = self._outliner_of(self._watcher.replaced)
        self._forms: dict[Outline, Form | None] = {}  # None: the template needs the texts
        self._cached_bytes = 0

    def _outliner_of(self, replaced: frozenset[str]) -> Outliner:
        return Outliner(self._dialect, self._watcher, self.controls, self.turn_tokens, replaced)

    def add(
        self, messages: Sequence[Message], tools: list[Any] | None, variables: dict[str, Any], pieces: Pieces
    ) -> None:
        """Add a chat's rows to `pieces`, or raise `BadChat`."""
        with self._lock:
            if variables:
                used = {name: value for name, value in variables.items() if name in self._template.reads}
                form, texts = (self._variant(used) if used else self)._render(messages, tools)
                if len(used) < len(variables):
                    form = form._replace(omits=True)
            else:
                form, texts = self._render(messages, tools)
        pieces.add(form, texts)

    def _render(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Form, list[bytes]]:
        form, texts = self._outlined(messages, tools)
        if form is None or (self._watcher.compares and len(set(texts)) < len(texts)):
            outline, texts = self._outliner.in_full(messages, tools)
            chat, texts = number(outline, texts, None)
            form = self._form(chat, sum(map(len, outline)), None)
        return form, texts

    def _variant(self, variables: dict[str, Any]) -> "Renderer":
        """Variables can change what is printed around a turn, so each set of them is probed like a new template."""
        if (key := repr(variables)) not in self._variants:
            # What they hold is printed as the template's own text, where a control token would count.
            for name, value in variables.items():
                barred = self.controls if name == "documents" else self.turn_tokens
                if token := _spelled_in(as_json(value), barred):
                    raise BadChat(f"its template variable {name!r} spells the control token {token!r}")
            if len(self._variants) == _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            try:
                variant = Renderer(self._template.with_variables(variables), *self._settings)
            except ConfigError as error:
                raise BadChat(f"with its template variables {key:.100}, {error}") from None
            variant.controls, variant.turn_tokens = self.controls, self.turn_tokens  # those that the encoder bars
            variant._start_over()
            self._variants[key] = variant
        return self._variants[key]

    def add_if_known(self, written: str, pieces: Pieces) -> bool:
        """Add a chat from its JSON, if it is of the commonest kind and its outline has been rendered."""
        with self._lock:
            found = None if self._watcher.compares else self._outliner.outline_of_plain(written)
            form = found and self._forms.get(found[0])
        if not (found and form):
            return False
        pieces.add(form, found[1])
        return True

    def _outlined(self, messages: Sequence[Message], tools: list[Any] | None) -> tuple[Form | None, list[bytes]]:
        while True:
            outline, texts = self._outliner.outline(messages, tools)
            try:
                form = self._forms.get(outline)
                if form is None and outline not in self._forms:
                    form = self._keep(outline, texts, messages, tools)
                return form, texts
            except Learned:
                self._start_over()

    def _try(self, outline: Outline, texts: list[bytes]) -> Form:
        return self._form(number(outline, texts, self._watcher)[0], sum(map(len, outline)), self._watcher)

    def _replace_fewer(self, messages: Sequence[Message], tools: list[Any] | None) -> None:
        """If it is only some strings of tools and calls that the template needs, show it those from now on."""

        def works(replaced: frozenset[str]) -> bool:
            try:
                self._try(*self._outliner_of(replaced).outline(messages, tools))
            except (NeedsText, BadChat):
                return False
            return True

        if self._watcher.replaced and works(replaced := frozenset[str]()):
            for kind in sorted(self._watcher.replaced):
                if works(replaced | {kind}):
                    replaced |= {kind}
            if replaced != self._watcher.replaced:
                self._watcher.replaced = replaced
                raise Learned

    def _keep(
        self, outline: Outline, texts: list[bytes], messages: Sequence[Message], tools: list[Any] | None
    ) -> Form | None:
        size = sum(map(len, outline))
        try:
            form = self._try(outline, texts)
        except (NeedsText, BadChat) as error:  # a refusal may quote a text, so it too comes from the real ones
            if isinstance(error, NeedsText) and (tools or any(len(message) > 2 for message in messages)):
                self._replace_fewer(messages, tools)
            form = None
        self._cached_bytes += 512 + size + (64 * len(form.flags) + sum(map(len, form.fixed)) if form else 0)
        if self._cached_bytes > _CACHE_BYTES:
            self._forms, self._cached_bytes = {}, 0
        self._forms[outline] = form
        return form

    def _form(self, chat: Numbered, size: int, watcher: Watcher | None) -> Form:
        def render(messages: Sequence[Message], prompt: bool) -> Rendered:
            return self._template.render(messages, chat.tools, prompt=prompt, size=size, watcher=watcher)

        rows = self._finder.rows(Chat(chat.messages, render, bool(chat.tools), chat.owners, watcher))
        return _form_of(rows, chat, self._dialect)


def _spelled_in(written: str, tokens: Collection[str]) -> str | None:
    """A token that the strings in this JSON spell, or that one ends by starting, as the next could finish it."""
    for token in sorted(token for token in tokens if token[0] in written):
        if token in written or any(token[:cut] + '"' in written for cut in range(1, len(token))):
            return token
    return None


def _form_of(rows: list[Row], chat: Numbered, dialect: Dialect) -> Form:
    writers = [BY_AUTHOR if owner < 0 or chat.messages[owner]["role"] in AUTHORED else BY_USER for owner in chat.owners]
    order: list[int] = []  # an escaped text is counted from the end
    fixed: dict[str, int] = {}
    escaped: list[tuple[int, int]] = []
    flags, row_sizes, printed, in_turns = bytearray(), [], set(), set()
    for row in rows:
        before, done = len(order), 0
        for at, bound in enumerate([*(bound for span in row.trained for bound in span), len(row.text)]):
            trained = TRAINED * (at % 2)
            for is_text, part in enumerate(PLACEHOLDER.split(row.text[done:bound])):
                if is_text % 2:
                    text, how = placeholders.number_and_form(part)
                    printed.add(text)
                    if trained:
                        in_turns.add(chat.owners[text])
                    if is_escaped := how in (placeholders.AS_JSON, placeholders.AS_ASCII_JSON):
                        escaped.insert(0, (text, how))
                    order.append(-len(escaped) if is_escaped else text)
                    flags.append(writers[text] | trained)
                elif part:
                    order.append(fixed.setdefault(part, len(writers) + len(fixed)))
                    flags.append(BY_TEMPLATE | trained)
            done = max(done, bound)
        row_sizes.append(len(order) - before)
    if not order:
        raise BadChat("the chat template prints nothing for it")
    fill = itemgetter(*order) if len(order) > 1 else lambda texts: [texts[order[0]]]
    omits = _omits(chat, printed, in_turns, dialect)
    unstopped = any(row.unstopped for row in rows)
    return Form(fill, [part.encode() for part in fixed], escaped, bytes(flags), row_sizes, unstopped, omits)


def _omits(chat: Numbered, printed: set[int], in_turns: set[int], dialect: Dialect) -> bool:
    """Whether a message, a tool, a call or a trained turn's text left no trace in the rows."""
    messages = chat.messages
    last_turn = max((at for at, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    unprinted = set(chat.owners) - {chat.owners[text] for text in printed}
    turns = [messages[at] for at in {*in_turns, last_turn} if at >= 0 and messages[at]["role"] == "assistant"]
    # Reasoning may be given under several names, of which a template prints one.
    said = [repr([turn.get("content"), next(filter(None, map(turn.get, REASONING)), "")]) for turn in turns]
    return (
        any(0 <= at < last_turn and messages[at]["role"] != "assistant" for at in unprinted)
        or any(placeholders.number_and_form(found)[0] not in printed for found in PLACEHOLDER.findall("".join(said)))
        or (bool(chat.tools) and not dialect.prints_tools)
        or (not dialect.prints_calls and any("tool_calls" in message for message in messages))
    )
