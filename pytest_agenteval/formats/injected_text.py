"""Separate what a user typed from the text that a coding agent adds to messages with the user role."""

import re

# The elements that Claude Code and Codex add.
_ELEMENT_NAMES = (
    *("system-reminder", "task-notification", "ide_opened_file", "ide_selection", "user-prompt-submit-hook"),
    *("local-command-caveat", "local-command-stdout", "local-command-stderr", "command-message"),
    *("bash-input", "bash-stdout", "bash-stderr"),
    *("environment_context", "user_instructions", "turn_aborted"),
)
# Only at the start of a line or after another element, since a user may quote one within a sentence.
_INJECTED_ELEMENT = re.compile(
    rf"(?:^|(?<=>))[ \t]*<({'|'.join(_ELEMENT_NAMES)})>.*?</\1>", re.DOTALL | re.MULTILINE
)
_INJECTED_PREFIXES = ("[Request interrupted by user", "# AGENTS.md instructions for ")
_SLASH_COMMAND = re.compile(
    r"<command-name>(?P<name>.*?)</command-name>\s*(<command-args>(?P<arguments>.*)</command-args>)?",
    re.DOTALL,
)


def remove_injected_text(text: str) -> str | None:
    """Return the part of `text` that the user typed, or None if a program wrote all of it."""
    if text.startswith(_INJECTED_PREFIXES):
        return None
    if "</" not in text:
        return text
    remaining_text = _INJECTED_ELEMENT.sub("", text)
    command = _SLASH_COMMAND.fullmatch(remaining_text.strip())
    if command:
        return f"{command['name']} {command['arguments'] or ''}".strip()
    if remaining_text == text:
        return text
    return remaining_text.strip() or None
