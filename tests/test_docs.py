"""Every code block of the manual, run in order in a folder that has the files it names."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

import truth

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = sorted((ROOT / "docs" / "api").glob("*.md"))  # test_docstrings.py runs its code
# What a page must print.
PRINTS = {
    "README": r"recall +0\.9[3-8]",
    "embeddings": r"\A\['title 7', ",
    "duplicates": r"\Aphotos/0-small.jpg repeats photos/0-large.jpg\nphotos/1-small.jpg repeats",
    "duplicate-text": r"\A20 duplicates\n",
    "text": r"\A\[('[^']*(bird|prey|eagle|wing|nest|beak)[^']*',? ?){5}\]",
    "streams": r"class: 0\.[89]",
    "molecules": r"\Amol 0: 1.00\n",
    "scikit-learn": r"\A0\.9\d+\n\(1797, 4\) \(1797, 32\)",
    "asymmetry": r"\A0\.9",
    "collections": r"\A(notes/finance/travel.md Airline tickets.*\n.*\n)?doc 7\n",
    "distributed": r"\A\[ *7 ",
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def folder(tmp_path, rng):
    X = truth.clustered_rows(rng, 2500, 32) - 2
    np.save(tmp_path / "embeddings.npy", X)
    np.save(tmp_path / "queries.npy", X[7:12] + 0.01)
    (tmp_path / "titles.txt").write_text("".join(f"title {n}\n" for n in range(len(X))))

    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(map(Image.fromarray, load_sample_images().images)):
        photo.save(tmp_path / "photos" / f"{number}-large.jpg")
        photo.reduce(3).save(tmp_path / "photos" / f"{number}-small.jpg")
    (tmp_path / "hashes.csv").write_text("path,hash\na,8f373714acfcf4d0\nb,8f373714acfcf4d1\n")

    topics = [
        "bird prey eagle wing nest beak",
        "car road wheel fuel seat lane",
        "cake egg milk pan oven jam",
    ]
    posts = [" ".join(rng.choice(topics[n % 3].split(), 4)) for n in range(400)]
    (tmp_path / "posts.txt").write_text("\n".join(posts))
    texts = [" ".join(map(str, rng.integers(999, size=50))) for _ in range(100)]
    for name, own in ("corpus", texts + [f"{t} more" for t in texts[:20]]), ("test", texts[:3]):
        lines = (json.dumps({"text": text}) + "\n" for text in own)
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    notes = {
        "finance/travel": "Book trains early.\n\nAirline tickets are reimbursed within a week.",
        "finance/payroll": "Salaries are paid monthly.",
        "legal/flights": "You get your money back for a cancelled flight.",
    }
    for name, text in notes.items():
        (note := tmp_path / "notes" / f"{name}.md").parent.mkdir(parents=True, exist_ok=True)
        note.write_text(text)
    passages = (
        {"id": f"p{n}", "vector": X[n].tolist(), "year": 2000 + n, "text": posts[n]}
        for n in range(30)
    )
    (tmp_path / "passages.jsonl").write_text("\n".join(map(json.dumps, passages)))
    digits = load_digits()
    np.savez(tmp_path / "stream.npz", X=digits.data, y=digits.target)
    codes = truth.clustered_codes(rng, 100, 168)
    lines = (f"{code.tobytes().hex()}\tmol {n}\n" for n, code in enumerate(codes))
    (tmp_path / "molecules.fps").write_text("#FPS1\n" + "".join(lines))
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem
)
def test_a_pages_code_runs(page, folder):
    python, shell = [], [f'bitkin() {{ "{sys.executable}" -m bitkin "$@"; }}']
    for language, code in blocks(page):
        assert language in ("python", "sh")
        needs = re.findall(r"\b(?:import|from) (torch|sentence_transformers|langchain_core)", code)
        if language == "python" and all(map(importlib.util.find_spec, needs)):
            python.append(code)
        elif language == "sh" and "pytest" not in code:  # the CI script installs, and runs this
            shell.append(re.sub(r"^pip install \S+ && ", "", code))
    (folder / "page.py").write_text("\n".join(python))
    script = "\n".join([f'"{sys.executable}" page.py', *shell])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ
        | {"MPLBACKEND": "agg", "LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(PRINTS.get(page.stem, ""), done.stdout), done.stdout


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
