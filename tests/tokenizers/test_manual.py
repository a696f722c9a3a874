import re

import tokenmill
from tokenmill.tokenizers import registry


def test_the_manual_lists_every_tokenizer_and_its_examples_run(repo_root, monkeypatch):
    page = (repo_root / "docs" / "tokenizers.md").read_text(encoding="utf-8")
    assert [name for name in tokenmill.list_all() if f"\n| `{name}` |" not in page] == []
    monkeypatch.chdir(repo_root)
    monkeypatch.setattr(registry, "_registered", {})
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        checked = re.sub(r"^(\S.*?)  # (.*)$", r"assert (\1) == (\2)", example, flags=re.MULTILINE)
        assert checked != example
        exec(checked, {"__name__": __name__})
