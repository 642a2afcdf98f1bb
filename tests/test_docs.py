import re
import subprocess
import sys

import pytest

from tests import public_surface
from tests.pages import PAGES, ROOT, anchors, relative_links, script


@pytest.mark.parametrize("page", [page for page in PAGES if script(page).strip()], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    # A process for each page, since one of them joins an MPI job.
    program = tmp_path / f"{page.stem}_md.py"
    program.write_text(script(page), encoding="utf-8")
    done = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in relative_links(page) if not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(relative_links(ROOT / "README.md"))


def test_the_limits_list_every_environment_variable():
    sources = [path for package in ("tidu", "rules") for path in (ROOT / package).rglob("*.py")]
    read = {name for path in sources for name in re.findall(r'"(TIDU_[A-Z_]+)"', path.read_text(encoding="utf-8"))}
    assert read == set(re.findall(r"^\| `(TIDU_\w+)`", (ROOT / "docs/limits.md").read_text(encoding="utf-8"), re.M))


def test_the_reference_is_current():
    assert public_surface.REFERENCE.read_text(encoding="utf-8") == public_surface.reference(), "run `make reference`"
