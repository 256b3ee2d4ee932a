"""Extraction of code examples from the docs."""

import re
from typing import NamedTuple

from harness.data import REPOSITORY


class CodeBlock(NamedTuple):
    language: str
    text: str


def read_code_blocks(page, language=None):
    """Return the fenced code blocks of `page`, such as "docs/gates.md", in order."""
    matches = re.findall(r"^```(\w*)\n(.*?)^```$", (REPOSITORY / page).read_text("utf-8"), re.S | re.M)
    return [CodeBlock(*block) for block in matches if language in (None, block[0])]
