"""Which characters of a rendered chat the model would itself produce.

By definition, an assistant's turn is what the chat up to that turn has beyond the prompt for it, as far as the stop
token. Working that out takes two more renderings for each turn, so the answer is kept as a rule for all turns in the
same surroundings. A chat is then rendered once.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tokenmill.rows.chat.messages import AUTHORED, TEXTS, BadChat, Message, are_parts
from tokenmill.rows.chat.placeholders import ANY, PLACEHOLDER, Watcher, number_and_form
from tokenmill.rows.chat.probes import Frame, shared_length
from tokenmill.rows.chat.template import Rendered, Span

_FILLER = "⁂"
_MOST_RULES = 20_000
_MOST_RENDERED_AGAIN = 500  # turns of one chat, as the work grows with their square


class Row(NamedTuple):
    text: str
    trained: list[Span]
    unstopped: bool = False  # it ends in a turn that has no stop token


class Chat(NamedTuple):
    """`render(messages, prompt)` renders messages with this chat's tools."""

    messages: Sequence[Message]
    render: Callable[[Sequence[Message], bool], Rendered]
    has_tools: bool
    owners: Sequence[int]  # each placeholder's message, or -1 for the tools
    watcher: Watcher | None  # None if the texts are real


class _Place(NamedTuple):
    """A position in a text: after its mark of this number, and then after `beyond`."""

    mark: int
    beyond: str


class TurnFinder:
    """Turns chats into rows of text, for one template."""

    def __init__(self, frame: Frame, loss_on: str, append_stop: bool) -> None:
        self._frame, self._loss_on, self._append_stop = frame, loss_on, append_stop
        self._rules: dict[Hashable, tuple[_Place, _Place] | None] = {}  # None: such a turn is rewritten

    def rows(self, chat: Chat) -> list[Row]:
        messages, last = chat.messages, len(chat.messages) - 1
        whole = chat.render(messages, False)
        if self._loss_on == "all":
            stop = self._stop(messages[last]) if self._append_stop and messages[last]["role"] == "assistant" else ""
            return [Row(whole.text + stop, [(0, len(whole.text + stop))])]
        turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        wanted = [turn for turn in turns if messages[turn].get("weight", 1) != 0]
        if not wanted:
            raise BadChat("it has no assistant turn to train on")
        if self._loss_on == "last":
            wanted = wanted[-1:]
        if chat.watcher is None and wanted != [last]:
            _check_turns(turns)
        # A greeting answers nothing, and some templates cannot print one by itself. It is then not trained.
        first_asked = next((at for at, message in enumerate(messages) if message["role"] not in AUTHORED), 0)
        for turn in [turn for turn in turns if turn < first_asked]:
            try:
                self._work_out(chat, whole.text, last + 1, turn)
            except BadChat:
                turns, wanted = ([other for other in some if other != turn] for some in (turns, wanted))
        spans = self._spans(chat, whole.text, last + 1, wanted if wanted == [last] else turns)
        if spans is not None:
            rows = [self._row(chat, whole, last, {turn: spans[turn] for turn in wanted})]
        else:
            _check_turns(wanted)
            rows = []
            for turn in wanted:
                part = whole if turn == last else chat.render(messages[: turn + 1], False)
                rows.append(self._row(chat, part, turn, self._spans(chat, part.text, turn + 1, [turn]) or {}))
        if not (rows := [row for row in rows if row.trained]):
            raise BadChat("the chat template prints nothing for its assistant turns")
        return rows

    def _stop(self, message: Message) -> str:
        frame = self._frame
        return "" if frame.prints_stop else frame.stop_after_calls if "tool_calls" in message else frame.stop

    def _row(self, chat: Chat, rendered: Rendered, last: int, turns: dict[int, Span]) -> Row:
        text, trained, unstopped = rendered.text, [], False
        for turn, (start, end) in turns.items():
            if blocks := [(low, high) for low, high in rendered.blocks if low < end and high > start]:
                trained += blocks
                continue
            if not self._frame.prints_stop and turn < last:
                end += len(self._frame.next_mark(text, end))
            elif not self._frame.prints_stop:
                # Only a whole chat has ids from transformers to keep to.
                if self._append_stop or last < len(chat.messages) - 1:
                    text += self._stop(chat.messages[turn])
                    end = len(text)
                else:
                    unstopped = True
            trained.append((start, end))
        return Row(text, sorted({span for span in trained if span[0] < span[1]}), unstopped)

    def _spans(self, chat: Chat, text: str, count: int, turns: list[int]) -> dict[int, Span] | None:
        """Where each turn is in the text of the first `count` messages, or None if one is rewritten there."""
        surroundings = _Surroundings(chat, text, count, self._frame)
        spans = {}
        for turn in turns:
            key, ends = surroundings.of(turn)
            span = None
            if key in self._rules:
                if (rule := self._rules[key]) is None:
                    return None
                if all(text.startswith(place.beyond, ends[place.mark]) for place in rule):
                    span = (ends[rule[0].mark] + len(rule[0].beyond), ends[rule[1].mark] + len(rule[1].beyond))
            if span is None:
                span = self._work_out(chat, text, count, turn)
                if key is not None:
                    self._learn(key, text, ends, span)
                if span is None:
                    return None
            spans[turn] = span
        return spans

    def _learn(self, key: Hashable, text: str, ends: list[int], span: Span | None) -> None:
        if len(self._rules) > _MOST_RULES:
            self._rules.clear()
        if span is None:
            self._rules[key] = None
        elif span[0] >= ends[0]:
            marks = [max(at for at, end in enumerate(ends) if end <= bound) for bound in span]
            start, end = (_Place(mark, text[ends[mark] : bound]) for mark, bound in zip(marks, span, strict=True))
            if not end.beyond:  # else it may be this turn's own text
                self._rules[key] = start, end

    def _work_out(self, chat: Chat, text: str, count: int, turn: int) -> Span | None:
        """The definition."""
        frame = self._frame
        so_far = text if turn + 1 == count else chat.render(chat.messages[: turn + 1], False).text
        try:
            prompt = chat.render(chat.messages[:turn], True).text if turn else None
        except BadChat:  # some templates take no prompt that lacks a question
            prompt = None
        start = len(prompt) if prompt and so_far.startswith(prompt) else self._start(chat, prompt, so_far, turn)
        end = len(so_far) - len(frame.after_stop) if so_far.endswith(frame.after_stop) else len(so_far.rstrip())
        return (start, max(start, end)) if text.startswith(so_far[:end]) else None

    def _start(self, chat: Chat, prompt: str | None, so_far: str, turn: int) -> int:
        """Where a turn starts that does not simply go on from its prompt."""
        frame = self._frame
        # Earlier messages may have been rewritten, so only what follows the last one's text can be compared.
        after = _after_text(chat, so_far, turn, prompt=False)
        ending = None if prompt is None else prompt[_after_text(chat, prompt, turn, prompt=True) :]
        # The turn's own text may spell a header, or a part of one such as `<think>`.
        reworded = _reworded(chat, turn)
        if (aligned := self._align(ending, so_far[after : shared_length(so_far, reworded)])) is None:
            raise BadChat(f"cannot tell where message {turn + 1}, the assistant's, starts in the template's text")
        start, rest = after + aligned[0], aligned[1]
        shared = frame.shared(rest, so_far[start:])
        # Where the prompt closes an empty block of reasoning, the model starts after that block, whatever it holds.
        closing = rest[shared:].lstrip()
        is_printed = frame.marks.match(closing) and frame.opening.endswith(closing) and closing in reworded[start:]
        if is_printed and (found := so_far.find(closing, start + shared)) >= 0:
            return found + len(closing)
        if chat.watcher and rest[shared:] and PLACEHOLDER.match(so_far, start + shared):
            # The turn's own text may start with what the prompt supplies, as with `<think>`.
            chat.watcher.strip()
            chat.watcher.seek(next(filter(None, frame.marks.split(rest[shared:].strip())), ""))
        return start + shared

    def _align(self, prompt: str | None, so_far: str) -> tuple[int, str] | None:
        """A place shortly before the turn, and what the prompt has from the same place on."""
        frame = self._frame
        cuts = sorted({0, *(mark.start() for mark in frame.marks.finditer(frame.opening))})
        openings = [opening for cut in cuts if (opening := frame.opening[cut:]).strip() and opening in so_far]
        if prompt is None:
            return (so_far.rindex(openings[0]) + len(openings[0]), frame.prefill) if openings else None
        asked = max((prompt.rindex(opening) + len(opening) for opening in openings if opening in prompt), default=0)
        if so_far.startswith(prompt[:asked]):
            place = asked = frame.shared(prompt, so_far)
        else:  # the opening that comes after the same text as in the prompt
            opening = next(opening for opening in openings if prompt.endswith(opening, 0, asked))
            places = [found.end() for found in re.finditer(re.escape(opening), so_far)]
            place = max(places[::-1], key=lambda at: _shared_end(prompt[:asked], so_far[:at]))
        return None if PLACEHOLDER.search(prompt, asked) else (place, prompt[asked:])


def _shared_end(first: str, second: str) -> int:
    return shared_length(first[::-1], second[::-1])


def _reworded(chat: Chat, turn: int) -> str:
    """The chat up to a turn, with other texts in that turn. What stays the same is the template's."""
    message = chat.messages[turn]
    changed = {name: _FILLER for name in TEXTS if message.get(name)}
    if "content" in changed and isinstance(message["content"], list):
        parts = [{"type": part["type"], part["type"]: _FILLER} for part in message["content"]]
        message = {**message, **changed, "content": parts}
    else:
        message = {**message, **changed}
    if "tool_calls" in message:
        calls = message["tool_calls"]
        message["tool_calls"] = [{**call, "function": {**call["function"], "name": _FILLER}} for call in calls]
    return chat.render([*chat.messages[:turn], message], False).text


def _after_text(chat: Chat, rendered: str, turn: int, prompt: bool) -> int:
    """Where the text of the message before a turn ends, found by lengthening that text. 0 if it is not printed."""
    content: Any = chat.messages[turn - 1].get("content") if turn else None
    if isinstance(content, str):
        content += _FILLER
    elif are_parts(content):
        content = [*content[:-1], {**content[-1], "text": content[-1].get("text", "") + _FILLER}]
    else:
        return 0
    changed = [*chat.messages[: turn - 1], {**chat.messages[turn - 1], "content": content}, chat.messages[turn]]
    try:
        other = chat.render(changed[:-1] if prompt else changed, prompt).text
    except BadChat:
        return 0
    return len(rendered) - _shared_end(rendered, other)


def _check_turns(turns: list[int]) -> None:
    if len(turns) > _MOST_RENDERED_AGAIN:
        raise BadChat(
            f"this template must render a chat again for each assistant turn, so the limit is {_MOST_RENDERED_AGAIN} "
            f"turns, and it has {len(turns):,}; split the chat, or use loss_on last"
        )


class _Surroundings:
    """All that a template can be expected to go by when it prints a turn."""

    def __init__(self, chat: Chat, text: str, count: int, frame: Frame) -> None:
        self._text, self._marks, self._messages, self._has_tools = (
            text,
            frame.marks,
            chat.messages[:count],
            chat.has_tools,
        )
        self._first: dict[int, int] = {}  # where each message's placeholders start and end
        self._last: dict[int, int] = {}
        self._last_of_role = {message["role"]: at for at, message in enumerate(self._messages)}
        # A user who says what the template looks for, such as a word that turns reasoning off, may change any turn.
        if chat.watcher is None or any(
            message["role"] in ("user", "system") and _shown(message).replace(ANY, "").strip()
            for message in self._messages[1:]
        ):
            return
        for found in PLACEHOLDER.finditer(text):
            owner = chat.owners[number_and_form(found[0])[0]]
            self._first.setdefault(owner, found.start())
            self._last[owner] = found.start()

    def of(self, turn: int) -> tuple[Hashable | None, list[int]]:
        """A key for the turn's surroundings, if it has one, and where each mark in them ends."""
        messages = self._messages
        start = self._last.get(turn - 1) if turn else None
        stop = len(self._text) if turn + 1 == len(messages) else self._first.get(turn + 1)
        if start is None or stop is None or stop < start:
            return None, []
        parts = self._marks.split(PLACEHOLDER.sub(ANY, self._text[start:stop]))
        ends = list(accumulate(map(len, parts), initial=start))[2::2]
        kinds = [_kind(message) for message in (messages[0], *messages[turn - 1 : turn + 2])]
        later = frozenset(role for role, at in self._last_of_role.items() if at > turn)
        return (self._has_tools, turn <= 2, later, *kinds, *parts[1::2]), ends


def _shown(message: Message) -> str:
    """The message's texts as the template sees them, without the placeholders' numbers."""
    content = message.get("content", "")
    if not isinstance(content, str):
        content = "".join(part.get("text", "") for part in content) if are_parts(content) else ""
    return PLACEHOLDER.sub(ANY, content)


def _kind(message: Message) -> Hashable:
    filled = [(name, type(value).__name__, bool(value)) for name, value in message.items()]
    return message["role"], _shown(message), len(message.get("tool_calls", ())), *filled
