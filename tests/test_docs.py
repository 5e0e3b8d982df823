"""The code in the README and in docs/ runs, and their links lead somewhere."""

import re
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

import armpy_core as armpy
from armpy_core.cli import main
from armpy_core.runtime import opening

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorial's blocks are files of a package, and tests/plugins follows it step by step.
TUTORIAL = ROOT / "docs/backend-tutorial.md"


def blocks(page, language):
    """Each is preceded by blank lines, so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def names_a_model(code):
    return bool(re.search(r"\w\.(onnx|tflite)[\"' ](?!import|as )", code))


@pytest.fixture
def enter_folder(request, tmp_path, monkeypatch):
    """Go to a new folder. If the code names a model's file, the real models and inputs are there."""
    for name, value in asdict(armpy.limits).items():
        monkeypatch.setattr(armpy.limits, name, value)

    def enter(code):
        monkeypatch.chdir(tmp_path)
        if names_a_model(code):
            models = request.getfixturevalue("models")
            for path in (*models.iterdir(), *(models / "inputs").iterdir()):
                (tmp_path / path.name).symlink_to(path)

    return enter


@pytest.mark.parametrize("quickly", [True, pytest.param(False, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_the_python_of_a_page_runs(page, quickly, enter_folder, monkeypatch):
    code, namespace = blocks(page, "python"), {"__name__": "__main__"}
    enter_folder("".join(code))
    if quickly and names_a_model("".join(code)):
        # A real model takes long to compile for OpenCL, so it runs on ref unless the page chooses.
        open_all = opening._open_all

        def on_ref(opened, wanted, options, precision):
            open_all(opened, wanted if wanted or options else ["ref"], options, precision)

        monkeypatch.setattr(opening, "_open_all", on_ref)
    for block in code:
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.sweep
@pytest.mark.parametrize("line", list(filter(None, "".join(blocks(ROOT / "docs/cli.md", "sh")).splitlines())))
def test_a_command_of_the_manual_succeeds(line, enter_folder):
    enter_folder(line)
    program, *arguments = shlex.split(line, comments=True)
    assert (program, main(arguments)) == ("armpy", 0)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
