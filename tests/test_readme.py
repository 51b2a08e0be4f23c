"""The README's example and its demo, run as a new user would."""

import re
from pathlib import Path


def test_the_example(run_python):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    shown = "print(index.search(embeddings[7], 1).ids, kept_ids)"
    assert run_python(example + shown) == "[7] [0 0 2]"


def test_the_demo(run_python):
    output = run_python("from bitkin.cli.main import main; raise SystemExit(main(['demo']))")
    lines = dict(line.split(maxsplit=1) for line in output.splitlines())
    assert list(lines) == ["data", "index", "recall", "speed", "memory"]
    assert lines["data"].startswith("133,140 ")
    assert 0.935 < float(lines["recall"].split()[0]) < 0.99
