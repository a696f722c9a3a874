"""Generated chats: system prompts, several turns, tools, reasoning and text parts."""

WORDS = ["the", "mill", "turns", "slowly,", "naïve", "河", '"quoted"', "a\\b", "x<y", "two\nlines", "42", "🙂", "it's"]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Find the {name}.",
            "parameters": {
                "type": "object",
                "properties": {key: {"type": kind, "description": f"The {key}."}},
                "required": [key],
            },
        },
    }
    for name, key, kind in (("weather", "city", "string"), ("tide", "day", "integer"))
]


def generate_chats(rng, count):
    """Each has `messages`, and some have `tools`. The six styles come in turn."""

    def text():
        words = " ".join(["so", *rng.choices(WORDS, k=rng.randint(1, 5))])
        return rng.choice(["", "", "", "", " ", "\n"]) + words + rng.choice(["", "", "", "", " ", "\n"])

    def say(role, style):
        if style == "parts":
            return {"role": role, "content": [{"type": "text", "text": text()} for _ in range(rng.randint(1, 2))]}
        if role == "assistant" and style == "inline reasoning":
            return {"role": role, "content": f"<think>\n{text()}\n</think>\n\n{text()}"}
        reasons = role == "assistant" and "reasoning" in style and rng.random() < 0.8
        return {"role": role, "content": text(), **({"reasoning_content": text()} if reasons else {})}

    def use_tools(style):
        calls = [
            {
                "id": f"call{rng.randrange(10**5):05}",
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for name, arguments in rng.sample(
                [("weather", {"city": text()}), ("tide", {"day": 3})], rng.choice([1, 1, 2])
            )
        ]
        yield {**say("assistant", style), **({"content": ""} if rng.random() < 0.7 else {}), "tool_calls": calls}
        for call in calls:
            yield {"role": "tool", "name": call["function"]["name"], "tool_call_id": call["id"], "content": text()}

    chats = []
    styles = ["plain", "reasoning", "tools", "parts", "inline reasoning", "tools and reasoning"]
    for number in range(count):
        style = styles[number % len(styles)]
        messages = [{"role": "system", "content": text()}] if rng.random() < 0.5 else []
        for _ in range(rng.randint(1, 3)):
            messages.append(say("user", style))
            for _ in range(rng.choice([0, 1, 1, 2]) if "tools" in style else 0):
                messages += use_tools(style)
            messages.append(say("assistant", style))
        if "tools" in style and rng.random() < 0.25:
            messages[-1:] = [next(use_tools(style))]
        chats.append({"messages": messages, **({"tools": TOOLS} if "tools" in style else {})})
    return chats
