"""Escape users' text, such as a segment's label, for the terminal and for Markdown."""

import re

# An underscore inside a word is not emphasis, so it needs no escape.
MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*|<>\[\]~&$]|(?<!\w)_|_(?!\w)")


def replace_unprintable(text: str) -> str:
    """Return `text` with a space for each line break, terminal escape or other control code."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
