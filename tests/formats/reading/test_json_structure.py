import json
import random

from tokenmill.formats.reading import json_structure


def test_depth_is_exact_wherever_the_stretches_end(monkeypatch):
    chooser = random.Random(0)

    def text():
        return "".join(chooser.choices('\\\\"[]{},a', k=chooser.randrange(12)))

    for _ in range(500):
        value, depth = text(), chooser.randrange(1, 8)
        for _ in range(depth):
            value = chooser.choice([[text(), value, text()], {text(): value}])
        record = json.dumps(value).encode()
        monkeypatch.setattr(json_structure, "_STRETCH_BYTES", chooser.randrange(1, 60))
        assert json_structure.is_deeper_than(record, depth - 1)
        assert not json_structure.is_deeper_than(record, depth)
