"""The README and the docs, run as a reader would."""

import re
import runpy
import shlex
import shutil

import pytest

from hf_retrieval_cls import discover, evaluate_model
from scripts.option_tables import GROUPS, option_table
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.download
def test_the_readme_s_python_on_a_real_encoder(checkout, capsys):
    names = {}
    for block in blocks("README.md", "python"):
        exec(block, names)
    assert names["prediction"].label == "Billing" and "'label': 'Sales'" in capsys.readouterr().out
    assert evaluate_model(names["model"], "examples/held_out.csv")["accuracy"] > 0.8
    names["model"].undo()
    (topic,) = discover(names["model"], "examples/inbox.csv")
    assert (topic["size"], topic["words"][0]) == (10, "demo")


@pytest.mark.download
def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) > 80
    assert "-> Billing" in output and output.endswith("-> Sales\n")


def test_the_other_pages_python(checkout, encoder, encoders):
    from hf_retrieval_cls import fit

    fit("examples/tickets.csv", encoder=encoder, max_steps=0, output_dir="router")
    for block in (block for page in PAGES[1:] for block in blocks(page, "python")):
        block = block.replace('quality="best"', f'encoder="{SMALL}"')
        block = block.replace('quality="instant")', f'quality="instant", encoder="{SMALL}")')
        block = block.replace('quality="fast"', f"encoder={encoders('t5')!r}")
        exec(block.replace(SMALL, encoder).replace("FacebookAI/roberta-base", encoder), {})
    assert (checkout / "out" / "model.safetensors").exists() and (checkout / "queues" / "adapter_config.json").exists()


@pytest.mark.parametrize(
    "page", ["README.md", "docs/walkthrough.md", "docs/checks.md", "docs/fusion.md", "docs/retraining.md"]
)
def test_the_commands(checkout, encoder, command, monkeypatch, page):
    script = "\n".join(blocks(page, "sh")).replace("\\\n", "")
    script = script.replace("--quality fast", f"--encoder {SMALL}")
    script = re.sub("audit |--quality instant |retrain router-onnx ", rf"\g<0>--encoder {SMALL} ", script)
    script = script.replace(SMALL, encoder)
    # A random encoder reaches no high precision.
    script = script.replace("--target-precision 0.9", "--target-precision 0.01")
    lines = [shlex.split(line, comments=True) for line in script.splitlines() if line.startswith("retrieval-")]
    monkeypatch.setattr("uvicorn.run", lambda app, **_: app.openapi())
    assert len(lines) > 1
    for _, *words in lines:
        trains = words[0] == "train" and "instant" not in words
        command(*words, *["--max-steps", 1] * trains, *["--port", 0] * (words[0] == "serve"))


@pytest.mark.parametrize("name", GROUPS)
def test_the_option_tables_are_current(name):
    assert option_table(GROUPS[name]) in (ROOT / "docs" / "options.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]
