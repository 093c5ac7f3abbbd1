"""The manual's pages, each split into prose and fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^( *)(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\2$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    """That of the code's first line."""
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@dataclass(frozen=True)
class Page:
    name: str
    """Its path from the root."""
    text: str

    def __str__(self):
        return self.name

    @property
    def prose(self):
        return FENCE.sub("", self.text)

    def blocks(self, *languages):
        """Those of the given languages, or else all."""
        found = (
            Block(
                self.name,
                self.text.count("\n", 0, fence.start(4)) + 1,
                fence[3].strip(),
                re.sub(rf"(?m)^{fence[1]}", "", fence[4]),
            )
            for fence in FENCE.finditer(self.text)
        )
        return [block for block in found if not languages or block.language in languages]


def read_page(path):
    return Page(str(path.relative_to(ROOT)), path.read_text(encoding="utf-8"))


SOURCE_FOLDERS = sorted(
    path
    for path in ROOT.iterdir()
    if path.is_dir() and not re.match(r"build|dist$|\.(?!ci$)", path.name)
)
PAGES = [
    read_page(path)
    for path in (
        ROOT / "README.md",
        *sorted(page for folder in SOURCE_FOLDERS for page in folder.rglob("*.md")),
    )
]


def blocks(*languages):
    return [block for page in PAGES for block in page.blocks(*languages)]


def missing_paths(words):
    """Those words that name something in a source folder which is not there."""
    folders = "|".join(re.escape(folder.name) for folder in SOURCE_FOLDERS)
    named = (word for word in words if re.fullmatch(rf"({folders})/[\w./*-]*", word))
    return [path for path in named if not any(ROOT.glob(path))]
