"""Links, paths and instances' names lead somewhere, and no block escapes the other tests."""

import re
from collections import Counter

import pytest
from commands import RULES, legal_instances
from manual import PAGES, ROOT, Page, missing_paths, read_page

TESTED_LANGUAGES = {"c", "cpp", "cmake", "json", "python", "sh", "toml"}
CODE_IN_TEXT = re.compile(
    rf"^(\$ )?({'|'.join(RULES)})( |$)|^(import|#include) |\bqk(\.|::)\w+\(", re.M
)
INSTANCE_NAME = re.compile(r"[a-z]\w+_\w+_(sm\d+|gfx\w+|generic|avx\w+|neon|vnni|amx)")


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ (.*)", page.prose):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", page.prose))
    return [target for target in targets if not re.match(r"https?://", target)]


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    if not file:
        return anchor in anchors(page)
    target = ((ROOT / page.name).parent / file).resolve()
    if not (target.is_relative_to(ROOT) and target.exists()):
        return False
    return not anchor or anchor in anchors(read_page(target))


def faults(page):
    yield from (f"broken link {link}" for link in links(page) if not leads_somewhere(page, link))
    quoted = " ".join(re.findall(r"`([^`]+)`", page.prose)).split()
    yield from (f"no such path {path}" for path in missing_paths(quoted))
    for name in filter(INSTANCE_NAME.fullmatch, quoted):
        if not any(instance.name == name for instance in legal_instances()):
            yield f"no such instance {name}"
    yield from (f"{word} is not filled in" for word in re.findall(r"@[A-Z]+@", page.prose))
    if re.search(r"\n\n    \S|```|~~~", page.prose):
        yield "a block is indented instead of fenced, or has no end"
    for block in page.blocks():
        if block.language == "text" and CODE_IN_TEXT.search(block.code):
            yield f"{block} holds code; name its language"
        if block.language not in {"text", *TESTED_LANGUAGES}:
            yield f"{block} is in {block.language or 'no language'}, which nothing tests"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_page_has_no_faults(page):
    assert list(faults(page)) == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(PAGES[0])}
    assert {page.name for page in PAGES if page.name.startswith("docs/")} - listed == set()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[a](gone.md)", "broken link"),
        ("[a](api.md#gone)", "broken link"),
        ("# Here\n[a](#there)", "broken link"),
        ("[a](../..)", "broken link"),
        ("Run `scripts/gone --all`.", "no such path"),
        ("Pin `gemm_e4m3_1x1_sm90`.", "no such instance"),
        ("The figures:\n\n@TABLE@", "not filled in"),
        ("Run\n\n    scripts/test\n", "indented"),
        ("```sh\nscripts/test\n", "has no end"),
        ("```\nscripts/test\n```", "no language"),
        ("- In a list:\n  ```rust\n  fn main() {}\n  ```", "is in rust"),
        ("```text\nqk-profile gemm\n```", "holds code"),
        ("```text\nout = qk.gemm(a, b)\n```", "holds code"),
    ],
)
def test_a_fault_is_found(text, fault):
    (found,) = faults(Page("docs/new.md", text))
    assert fault in found
