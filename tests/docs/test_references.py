"""Checks that the documentation's references are valid, and that every public name is in it."""

import re
import tomllib

import pytest

from fairbios.cli.main import main
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.mitigations.arm import MITIGATIONS
from fairbios.models.catalog import MODELS
from fairbios.settings import Settings
from tests.support.doc_pages import DOC_PAGES, REPOSITORY_ROOT, read_code_blocks, read_prose

parametrize_pages = pytest.mark.parametrize("page", DOC_PAGES, ids=lambda page: page.stem)
DOCUMENTATION_TEXT = "".join(page.read_text() for page in DOC_PAGES)
OTHER_PROGRAM_PATTERN = re.compile(r"(python|pytest|make|prefect|docker|pip)\b|--profile|--help")


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_flags(*commands):
    commands += tuple(sub for group in commands for sub in getattr(group, "commands", {}).values())
    options = (option for command in commands for option in command.params)
    return {flag for option in options for flag in option.opts + option.secondary_opts}


@parametrize_pages
def test_link_targets_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in read_anchors(target), anchor


def test_readme_links_to_every_page():
    assert [
        page.name for page in DOC_PAGES[1:] if f"(docs/{page.name})" not in read_prose(DOC_PAGES[0])
    ] == []


@parametrize_pages
def test_every_block_is_run_or_parsed(page):
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    for block in read_code_blocks(page):
        assert block.language in ("sh", "python", "text") or block.filename, block.text
        assert block.marker in ("", "slow") or (block.language, block.marker) == ("sh", "unrun")
        for command in block.commands:
            match command:
                case ["fairbios", name, *arguments] | [
                    "docker",
                    "compose",
                    "run",
                    "--rm",
                    name,
                    *arguments,
                ]:
                    main.commands[name].make_context(name, arguments)
                case ["pip", "install", target] if "[" in target:
                    assert {*re.findall(r"\w+", target)} <= project["optional-dependencies"].keys()
                case ["make", target, *_]:
                    assert f"\n{target}:" in (REPOSITORY_ROOT / "Makefile").read_text()


@parametrize_pages
def test_commands_flags_and_paths_in_prose_exist(page):
    for code in re.findall(r"`([^`]+)`", read_prose(page)):
        commands = main.commands.values()
        if command_match := re.match(r"fairbios ([a-z][a-z-]*)", code):
            commands = [main.commands[command_match[1]]]
        if not OTHER_PROGRAM_PATTERN.search(code):
            assert {*re.findall(r"(?<![\w-])--[a-z-]+", code)} <= get_flags(*commands), code
        if re.fullmatch(r"(fairbios|flows|tasks|tests|infra)/[\w./-]*(/|\.\w+)", code):
            assert (REPOSITORY_ROOT / code).exists(), code


@pytest.mark.parametrize(
    "names",
    [
        Settings.model_fields,
        MITIGATIONS.list_names(),
        AUDIT_MEASURES.list_names(),
        MODELS.list_names(),
    ],
    ids=["settings", "mitigations", "measures", "models"],
)
def test_every_name_is_documented(names):
    assert [name for name in names if f"`{name}`" not in DOCUMENTATION_TEXT] == []


def test_every_command_has_an_example():
    documented_commands = {
        command[1]
        for page in DOC_PAGES
        for block in read_code_blocks(page)
        for command in block.commands
    }
    assert main.commands.keys() - documented_commands == set()
