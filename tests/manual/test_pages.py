"""What the manual names is in today's program, and what the program cites is in the manual."""

import ast
import re
import shlex

import pytest

import distill
from benchmarks.manual import PAGES, blocks_of
from distill.cli import reference
from distill.cli.main import app
from distill.cli.usage import USAGE, example
from distill.settings.flags import FLAGS, SETTINGS_OF, Command
from distill.settings.resolve import fields
from tests.helpers import ROOT

KEYS = {key for kind in SETTINGS_OF.values() for key in fields(kind)}
TEXT = "\n".join(page.read_text() for page in PAGES)


def texts_in_the_source():
    for file in ROOT.glob("distill/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def shown_commands():
    scripts = [block.text for page in PAGES for block in blocks_of(page) if block.language == "sh"]
    lines = "\n".join(scripts).replace("\\\n", " ").splitlines()
    for line in [*lines, *map(example, Command)]:
        if line.startswith("distill "):
            yield shlex.split(line, comments=True)[1:]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_command_parses_and_names_real_settings():
    commands = list(shown_commands())
    assert len(commands) > 50
    for name, *arguments in commands:
        given = app.commands[name].make_context(name, arguments).params
        for pair in given.get("settings", ()):
            key = pair.partition("=")[0]
            is_a_users_method = ".py" in (given.get("algo") or "")
            assert {key, key.partition(".")[0]} & KEYS or is_a_users_method, (name, key)


def test_every_flag_and_setting_in_the_prose_exists():
    flags = {flag.name for flag in FLAGS} | {"--help", "--json", "--quiet", "--no-robust"}
    of_torchrun = {"--master-addr", "--max-restarts"}
    assert set(re.findall(r"`(--[a-z][a-z0-9-]*)", TEXT)) <= flags | of_torchrun

    sections = {key.partition(".")[0] for key in KEYS if "." in key} - {"policy", "start"}
    named = set(re.findall(rf"`(?:--set )?((?:{'|'.join(sections)})\.\w+)[`=]", TEXT))
    assert len(named) > 50 and named - KEYS == {"shrink.png"}


def test_every_name_is_in_the_package():
    names = set(re.findall(r"(?<![\w./-])distill\.([A-Za-z]\w*)\b(?!\.)", TEXT))
    assert len(names) > 10 and not {name for name in names if not hasattr(distill, name)}


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    assert not [name for name in distill.__all__ if f"`{name}`" not in page]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_the_contents_have_every_page():
    contents = (ROOT / "docs/README.md").read_text()
    pages = {page.stem for page in PAGES} - {"README"}
    assert set(re.findall(r"\(([\w-]+)\.md\)", contents)) == pages


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == reference.PAGES[name](), "run `make docs`"


@pytest.mark.slow
def test_messages_and_the_manual_cite_each_other_rightly():
    source = "\n".join(texts_in_the_source())
    quoted = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(quoted) > 20 and not [words for words in quoted if words not in source]

    cited = {*re.findall(r"distill manual ([a-z-]+)", source), *(u.page for u in USAGE.values())}
    assert cited - {""} <= {page.stem for page in PAGES}
    assert not re.findall(r"docs/\S+|README\.md", source)  # an installed user has no such file
