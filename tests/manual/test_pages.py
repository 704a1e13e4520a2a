"""Checks the manual's links, script names and generated pages."""

import re

import pytest

from localthought.settings import Settings
from scripts import command_reference
from tests.manual.pages import PAGES, ROOT, get_anchors, get_code_blocks, get_links


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return not target.exists() or bool(anchor and anchor not in get_anchors(target))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_anchors_resolve(page):
    assert [link for link in get_links(page) if "://" not in link and is_broken(page, link)] == []


def test_missing_page_or_heading_is_detected():
    assert is_broken("README.md", "docs/nowhere.md")
    assert is_broken("README.md", "docs/usage.md#nowhere")


def test_readme_lists_every_page():
    assert set(PAGES) - set(get_links("README.md")) == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_referenced_scripts_exist(page):
    names = re.findall(r"\bscripts[./]((?:benchmarks[./])?\w+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [name for name in names if not list((ROOT / "scripts").glob(f"{name.replace('.', '/')}*"))] == []


def test_command_reference_is_current():
    committed = command_reference.OUTPUT_PATH.read_text(encoding="utf-8")
    assert committed == command_reference.render_reference(), "Run `python scripts/command_reference.py`."


def test_example_settings_load(home):
    (home / "localthought.toml").write_text(get_code_blocks("docs/usage.md", "toml")[0], encoding="utf-8")
    assert Settings.load().branches == 8


@pytest.mark.parametrize("page", PAGES)
def test_every_code_block_declares_its_language(page):
    # The example tests select blocks by language, so they would skip a block without one.
    assert get_code_blocks(page, "") == []
