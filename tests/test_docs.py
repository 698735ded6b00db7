"""The README and the docs, run as a reader would."""

import inspect
import json
import math
import re
import runpy
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pandas
import pytest
from fastapi.testclient import TestClient

from hf_retrieval_cls import discover, evaluate_model, fit
from hf_retrieval_cls.cli.main import main
from hf_retrieval_cls.options import ModelOptions
from hf_retrieval_cls.support import defaults_in_fit
from scripts.docs.headline import headline
from scripts.papers import run as papers
from scripts.papers.report import tables
from tests.serving import client_of
from tests.support import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"]
PAGES += sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
SMALL = "sentence-transformers/all-MiniLM-L6-v2"
# The family of the tiny encoder that stands in for each one that a page names, or that `fit` chooses.
STAND_INS = {
    SMALL: "roberta",
    "sentence-transformers/all-mpnet-base-v2": "roberta",
    "distilbert/distilroberta-base": "roberta",
    "FacebookAI/roberta-base": "roberta",
    "google/flan-t5-small": "t5",
    "google/flan-t5-base": "t5",
}
# Shell lines that are not run here, by how they start.
EXCUSED = {
    "pip install ": "It needs a package index. tests/runtime/test_light_install.py builds both wheels.",
    "make ": "It sets up an environment. .ci/run runs `lint` and `test`, and test_the_demo runs the demo.",
    ".venv/bin/pre-commit ": "It is a third party's program, and changes the clone.",
}
# Blocks that are not run here, by their page and language.
EXCUSED_BLOCKS = {
    ("docs/api.md", "pycon"): "tests/test_api.py runs them.",
    ("docs/backlog.md", "python"): "tests/runtime/test_backlog.py runs them as scripts.",
    ("docs/deployment.md", "dockerfile"): "It needs Docker. tests/runtime/test_light_install.py builds its wheel.",
    ("docs/guides/transformers.md", "python"): "tests/training/test_recipe_guide.py joins and runs them.",
}
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in _BLOCK.findall(text_of(page)) if kind == language]


def shell_lines(script):
    """Return the words of each line that is not excused."""
    lines = [line.strip() for line in script.replace("\\\n", "").splitlines()]
    return [words for line in lines if not line.startswith(tuple(EXCUSED)) and (words := shlex.split(line, True))]


class Reader:
    """Follows a page's blocks in the current folder, and fails for any that it cannot follow."""

    def __init__(self, cleanup):
        self.names = {}
        self.client = None
        self.cleanup = cleanup

    def serve(self, app, **_):
        self.client = self.cleanup.enter_context(TestClient(app, base_url="http://localhost:8000"))
        self.client.get("/").raise_for_status()

    def follow(self, language, code):
        if language == "python":
            exec(code, self.names)
        elif language == "sh":
            for words in shell_lines(code):
                self.run(words)
        else:
            assert language == "text", f"Mark this block as sh or python, or add it to EXCUSED_BLOCKS: {code}"
            assert not re.search(r"^\W*retrieval-cls ", code, re.MULTILINE), f"Mark this block as sh: {code}"

    def run(self, words):
        match words:
            case ["retrieval-cls", *arguments]:
                self.run_command(arguments)
            case ["accelerate", "launch", *_] if "hf_retrieval_cls" in words:
                # tests/training/test_processes.py starts the launcher itself.
                self.run_command(words[words.index("hf_retrieval_cls") + 1 :])
            case ["curl", address, "--json", body]:
                self.client.post(f"http://{address}", json=json.loads(body)).raise_for_status()
            case ["git", "clone", "--depth", "1", "REPOSITORY_URL", folder]:
                shutil.copytree(ROOT / "examples", Path(folder, "examples"))
            case ["cp", "-r", folder, "."]:
                shutil.copytree(folder, Path(folder).name)
            case ["mkdir", folder]:
                Path(folder).mkdir()
            case ["python", "-m", "scripts.papers.run", *arguments] if "--list" in arguments:
                papers.main(arguments)
            case _:
                pytest.fail(f"Teach Reader to run this line, or add it to EXCUSED: {shlex.join(words)}")

    def run_command(self, words):
        """Ask no more of a command than a random encoder can do, and let it train for one step."""
        if "--help" in words:
            with pytest.raises(SystemExit, match="0"):
                main(words)
            return
        if "--target-precision" in words:
            words[words.index("--target-precision") + 1] = "0.01"
        if words[0] == "train" and not {"instant", "--label-descriptions", "--question"} & set(words):
            words += ["--max-steps", "1"]
        if words[0] == "serve":
            words += ["--port", "0"]
        # Whether a candidate passes is chance here.
        assert main(words) in ((0, 3) if words[0] == "retrain" else (0,)), shlex.join(words)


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


@pytest.fixture(scope="module")
def earlier_work(encoder, exported_once, tmp_path_factory):
    """What the pages beside the guides take as given."""
    folder = tmp_path_factory.mktemp("earlier")
    shutil.copytree(ROOT / "examples", folder / "examples")
    fit(folder / "examples" / "tickets.csv", encoder=encoder, quality="instant", output_dir=folder / "router")
    shutil.copytree(exported_once, folder / "router-onnx")
    (folder / "backlog").mkdir()
    pandas.read_csv(folder / "examples" / "inbox.csv").to_parquet(folder / "backlog" / "0.parquet")
    return folder


@pytest.fixture
def reader(encoders, tmp_path, monkeypatch):
    """A reader in a folder that has only the tiny encoders, since a folder wins over the Hub's model of its name."""
    for name, family in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(encoders(family))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        monkeypatch.setattr("uvicorn.run", reader.serve)
        yield reader


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in text_of(page)])
def test_a_page_s_code_runs(page, reader, earlier_work, tmp_path, request):
    if page == "README.md":
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    elif not page.startswith("docs/guides/"):
        shutil.copytree(earlier_work, tmp_path, dirs_exist_ok=True)
    if "retrieval-cls push" in text_of(page):
        request.getfixturevalue("hub")
    for language, code in _BLOCK.findall(text_of(page)):
        if (page, language) not in EXCUSED_BLOCKS:
            reader.follow(language, code)


@pytest.mark.parametrize(
    ("language", "code"), [("sh", "docker build ."), ("bash", "ls"), ("text", "$ retrieval-cls audit a.csv")]
)
def test_code_that_is_not_run_fails(reader, language, code):
    with pytest.raises((AssertionError, pytest.fail.Exception), match=re.escape(code)):
        reader.follow(language, code)


def test_a_command_in_a_sentence_is_part_of_one_that_is_run():
    run = [set(words) for page in PAGES for script in blocks(page, "sh") for words in shell_lines(script)]
    for page in set(PAGES) - {"CHANGELOG.md"}:
        for mention in re.findall(r"`(retrieval-cls [^`]*)`", text_of(page)):
            assert any(set(mention.split()) <= words for words in run), f"{page}: put {mention!r} in a block"


def test_the_readme_s_figures_are_those_of_the_records():
    assert headline() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_reference_lists_every_argument_of_fit_and_the_options_page_a_dozen():
    reference = text_of("docs/api.md")
    own = re.findall(r"^- `(\w+)`", reference.partition("## `fit`")[2].partition("\n## ")[0], re.MULTILINE)
    assert set(own) == set(inspect.signature(fit).parameters) - {"options"}
    row = re.compile(r"^\| `(\w+)` \|", re.MULTILINE)
    dozen = row.findall(text_of("docs/options.md").partition("## The other options")[0])
    assert len(dozen) == 12 and set(dozen) <= {*own, *row.findall(reference)}


def test_the_deployment_page_names_every_route(exported):
    named = set(re.findall(r"(?<=[` ])/[\w/.]*(?=`)", text_of("docs/deployment.md")))
    for path in client_of(exported).get("/openapi.json").json()["paths"]:
        assert {re.sub(r"\{\w+\}", "ID", path), "/" + path.split("/")[1]} & named, path


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in text_of("README.md")] == []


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


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]
        if not target.exists() or anchor not in ["", *anchors]:
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_llm_guide_asks_once_for_each_text(checkout, encoder, capsys):
    model = fit("examples/tickets.csv", encoder=encoder, quality="instant")
    model.set_threshold(1.0)
    model.save_pretrained("front")
    for _ in range(2):
        exec(blocks("docs/guides/llm.md", "python")[0], names := {})
        names["classify"]("Hmm, it did that thing again")
    assert capsys.readouterr().out.count("Asking the LLM about: Hmm") == 1
