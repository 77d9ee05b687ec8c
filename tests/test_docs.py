"""The docs are run and followed, so they cannot drift from the code."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from openbox_governance import GovernanceOptions

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# tests/openopc runs this page, where that runtime is installed.
OPENOPC = ROOT / "docs/guide/runtimes/openopc.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# An event loop runs only when the page awaits, as it would for a reader.
RUNNER = """
import ast, asyncio, gc, inspect, sys
gc.set_threshold(50_000)  # importing a runtime makes many objects and little garbage
code = compile(sys.stdin.buffer.read(), sys.argv[1], "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
outcome = eval(code, {"__name__": "__main__"})
if inspect.iscoroutine(outcome):
    asyncio.run(outcome)
"""


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def run_page(page, directory):
    text, source = read(page), ""
    for block in FENCE.finditer(text):
        language, body = block.groups()
        if language == "yaml" and (named := re.match(r"# ([\w.-]+\.yaml)\n", body)):
            (directory / named[1]).write_text(body, encoding="utf-8")
        elif language == "python":
            # Padded, so that a traceback gives the line of the page.
            source += "\n" * (text.count("\n", 0, block.start(2)) - source.count("\n")) + body
    assert source, f"{page} has a Python block that could not be read. Start its fences in the first column."
    # Some runtimes keep their data under HOME.
    command = ["env", f"HOME={directory}", sys.executable, "-c", RUNNER, str(page)]
    return subprocess.run(command, input=source, cwd=directory, capture_output=True, encoding="utf-8", timeout=120)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "page",
    # tests/test_tutorials.py follows the tutorials.
    [page for page in PAGES if "```python" in read(page) and page != OPENOPC and page.parent.name != "tutorials"],
    ids=name_of,
)
def test_the_examples_run(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", ["assert n == 2", "assert await asyncio.sleep(0, n) == 2"])
def test_a_wrong_example_fails_at_its_line(line, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nimport asyncio\nn = 1\n```\n\n```python\n{line}\n```\n")
    done = run_page(page, tmp_path)
    assert done.returncode == 1
    assert 'page.md", line 7' in done.stderr
    assert "AssertionError" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_is_in_the_readmes_index_or_the_runtimes():
    indexes = (PAGES[0], ROOT / "docs/guide/runtimes.md")
    assert {page.resolve() for page in PAGES[1:]} <= {target for index in indexes for target, _ in links(index)}


def test_every_option_is_documented():
    text = read(ROOT / "docs/guide/options.md")
    names = [field.alias or name for name, field in GovernanceOptions.model_fields.items()]
    assert [name for name in names if f"`{name}`" not in text] == []


def test_each_requirement_names_tests_that_exist():
    rows = re.findall(r"^\| R\d+ .*$", read(ROOT / "docs/project-overview-pdr.md"), re.MULTILINE)
    assert rows
    for row in rows:
        named = re.findall(r"`(tests/[\w/]+\.py)::(\w+)`", row)
        assert named, row
        assert len(named) == row.count("::"), row
        for path, test in named:
            assert test in {getattr(node, "name", None) for node in ast.parse(read(ROOT / path)).body}, path
