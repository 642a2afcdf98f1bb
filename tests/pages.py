"""The pages of the manual, and the code and links in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def lines_by_language(page):
    """Each line, with the language of the fenced block that holds it. Prose has None, and a fence is an empty line."""
    language = None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.lstrip().startswith("```"):
            language = line.strip("` ") if language is None else None
            yield None, ""
        else:
            yield language, line


def script(page):
    """The page's Python blocks as one program, in which every line keeps its number."""
    return "\n".join(line if language == "python" else "" for language, line in lines_by_language(page))


def prose(page):
    return "\n".join(line for language, line in lines_by_language(page) if language is None)


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
