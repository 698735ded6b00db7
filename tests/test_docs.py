"""The README and the docs, run as a reader would."""

import inspect
import math
import re
import runpy
import shlex
import shutil

import pytest

from hf_retrieval_cls import discover, evaluate_model, fit
from hf_retrieval_cls.options import ModelOptions
from hf_retrieval_cls.support import defaults_in_fit
from scripts.docs.headline import headline
from scripts.docs.option_tables import option_tables
from scripts.papers import run as papers
from scripts.papers.report import tables
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [f"docs/guides/{page.name}" for page in PAGES if page.parent.name == "guides"]
GUIDES.remove("docs/guides/transformers.md")  # it has no commands, and tests of its own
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
        exec(block.replace("distilbert/distilroberta-base", SMALL), names)  # to spare a download
    assert len(names["reviews"].examples()) == 32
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


@pytest.mark.download
def test_the_worked_prediction():
    names = {}
    exec(blocks("docs/method.md", "python")[0], names)
    page = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    prediction = names["prediction"]
    neighbors = prediction.neighbors + prediction.runner_up_neighbors
    assert len(neighbors) == 4
    for one in neighbors:
        figures = f"{one.similarity:.3f} | {math.exp(one.similarity - 1):.3f} | {one.contribution:.3f}"
        assert f"| {one.text} | {one.label} | {figures} |" in page
    assert f"= {prediction.class_score:.3f}, which" in page and f"`score` is {prediction.score:.3f}" in page


def test_the_other_pages_python(checkout, encoder, encoders, caplog):
    caplog.set_level("INFO", "hf_retrieval_cls")  # a page changes the level, and this puts it back
    fit("examples/tickets.csv", encoder=encoder, max_steps=0, output_dir="router")
    pages = [page for page in PAGES[1:] if page.parent.name != "guides" and page.name != "backlog.md"]  # tested apart
    for block in (block for page in pages for block in blocks(page, "python")):
        block = block.replace('quality="best"', f'encoder="{SMALL}"')
        block = block.replace('quality="instant")', f'quality="instant", encoder="{SMALL}")')
        block = block.replace('quality="fast"', f"encoder={encoders('t5')!r}")
        exec(block.replace(SMALL, encoder).replace("FacebookAI/roberta-base", encoder), {})
    assert (checkout / "out" / "model.safetensors").exists() and (checkout / "queues" / "adapter_config.json").exists()


def on_a_tiny_encoder(script, encoder):
    """Name the encoder wherever a command would download one, and ask no more of it than a random one can do."""
    script = script.replace("\\\n", "").replace("--quality fast", f"--encoder {SMALL}")
    choosing = "audit |--quality instant |retrain router-onnx |train (?=--label-descriptions)"
    script = re.sub(choosing, rf"\g<0>--encoder {SMALL} ", script)
    script = script.replace(SMALL, encoder).replace("distilbert/distilroberta-base", encoder)
    return script.replace("--target-precision 0.9", "--target-precision 0.01")


@pytest.mark.parametrize(
    "page", ["README.md", *GUIDES, "docs/checks.md", "docs/erasing.md", "docs/fusion.md", "docs/retraining.md"]
)
def test_the_commands(checkout, encoder, command, monkeypatch, capsys, page):
    script = on_a_tiny_encoder("\n".join(blocks(page, "sh")), encoder)
    lines = [shlex.split(line, comments=True) for line in script.splitlines()]
    commands = [words[1:] for words in lines if words[:1] == ["retrieval-cls"]]
    if page == "README.md":  # its reader has run the Python above
        exec(blocks(page, "python")[0].replace('"instant"', f'"instant", encoder={encoder!r}'), {})
    monkeypatch.setattr("uvicorn.run", lambda app, **_: app.openapi())
    assert len(commands) > 1
    for words in commands:
        trains = words[0] == "train" and not {"instant", "--label-descriptions"} & set(words)
        command(*words, *["--max-steps", 1] * trains, *["--port", 0] * (words[0] == "serve"))
    if page not in GUIDES:
        return
    for block in blocks(page, "python"):
        exec(block, {})
    for words in lines:
        if words and words[0] != "retrieval-cls":
            assert words[:3] == ["python", "-m", "scripts.papers.run"]
            papers.main(words[3:])
            assert "54 of 54 runs are left" in capsys.readouterr().out


def test_the_option_tables_are_current():
    page = (ROOT / "docs" / "options.md").read_text(encoding="utf-8")
    for name, content in option_tables().items():
        assert f"<!-- {name} -->\n{content}\n" in page


def test_the_readme_s_figures_are_those_of_the_records():
    assert headline() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_options_page_lists_every_argument_of_fit_and_nothing_else():
    page = (ROOT / "docs" / "options.md").read_text(encoding="utf-8")
    generated = "\n".join(option_tables().values())
    written = page[: page.index("## Notes and warnings")]
    names, flags = (set(re.findall(r"^\| `(\w+)`", text, re.MULTILINE)) for text in (written, generated))
    assert names - flags == set(inspect.signature(fit).parameters) - {"data", "options"}


def test_the_listed_defaults_are_those_of_fit(encoder):
    config = fit(ROOT / "examples" / "reviews.csv", encoder=encoder, quality="instant").config
    listed = {name: value for name, value in defaults_in_fit(ModelOptions).items() if value is not None}
    del listed["max_length"]  # the tiny encoder reads less
    assert {name: getattr(config, name) for name in listed} == listed


def test_the_papers_tables_are_those_of_the_records():
    page = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
    for name, content in tables().items():
        assert f"<!-- {name} -->\n{content}\n" in page


def test_the_architecture_names_only_what_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = [path for path in (ROOT / "hf_retrieval_cls").rglob("*") if path.suffix in (".py", ".js")]
    source = "\n".join(path.read_text(encoding="utf-8") for path in files)
    # A name is defined, assigned or declared as a field. Some words of the page name a command or are an example.
    defined = re.findall(r"(?:def|class|function|const) (\w+)|^\s*(?:self\.)?(\w+)(?::| =)", source, re.MULTILINE)
    known = {name for pair in defined for name in pair} | {"TYPE_CHECKING", "memory_edits.py", "__init__.py"}
    known |= {"/".join(path.parts[-depth:]) for path in [*files, *ROOT.glob("tests/**/*.py")] for depth in (1, 2, 3)}
    quoted = set(re.findall(r"`([A-Za-z][\w./]*[a-zA-Z])`", page)) - known
    assert not {name for word in quoted for name in word.split(".")} - known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]


def test_the_llm_guide_asks_once_for_each_text(checkout, encoder, capsys):
    model = fit("examples/tickets.csv", encoder=encoder, quality="instant")
    model.set_threshold(1.0)
    model.save_pretrained("front")
    for _ in range(2):
        exec(blocks("docs/guides/llm.md", "python")[0], names := {})
        names["classify"]("Hmm, it did that thing again")
    assert capsys.readouterr().out.count("Asking the LLM about: Hmm") == 1
