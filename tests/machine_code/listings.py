"""Writes instructions as llvm-objdump prints them."""

START = 0x1900


def listing(*lines):
    """A branch names its target's index, or a label: a line that ends with a colon."""
    texts, labels = [], {}
    for line in lines:
        if line.endswith(":"):
            labels[line[:-1]] = len(texts)
        else:
            texts.append(line)
    printed = []
    for index, text in enumerate(texts):
        last = text.split()[-1]
        offset = 4 * int(labels.get(last, last)) if "branch" in text else None
        target = "" if offset is None else f" <kernel+{offset:#x}>" if offset else " <kernel>"
        printed.append(f"\t{text:58} // {START + 4 * index:012X}: BF8A0000{target}")
    return "\n".join(printed)
