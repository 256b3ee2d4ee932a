"""The verdict store: a cache of judge responses, with one JSON file per request."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..config import Config
from ..model.errors import CannotScore
from ..runtime.cache import get_cache_directory, get_cache_path
from ..runtime.files import write_atomically
lazy from .masking import mask_response, restore_response

FORMAT_VERSION = 2
STORE_DIRECTORY_NAME = "agenteval-verdicts"


class StoreRequest(NamedTuple):
    """What identifies an entry."""

    key: str
    text: str
    """The content of the request. Entries refer to it for the sensitive values that they omit."""
    endpoint: str | None


class StoredResponse[T](NamedTuple):
    value: T
    response_model: str | None
    """The model that answered, according to the provider."""


class VerdictStore:
    """Entries are written atomically, so any number of processes can share `directory`."""

    def __init__(
        self, directory: Path, mode: Literal["use", "replay", "refresh"], cache_root: Path | None = None
    ) -> None:
        """`cache_root` is the project's root if `directory` is in its default cache, which may not exist."""
        self.directory = directory
        self.mode = mode
        self.warnings: set[str] = set()
        self._cache_root = cache_root
        self._refreshed_keys: set[str] = set()

    @classmethod
    def from_config(cls, config: Config, cache_directory: Path | None = None) -> VerdictStore:
        """Create a store in `config.verdict_store`, else `cache_directory`, else pytest's default cache."""
        if config.verdict_store:
            return cls(config.root / config.verdict_store, config.verdicts)
        if cache_directory:
            return cls(cache_directory, config.verdicts)
        return cls(get_cache_path(config.root, STORE_DIRECTORY_NAME), config.verdicts, config.root)

    def _get_entry_path(self, key: str) -> Path:
        return self.directory / f"{key}.json"

    def load[T](self, request: StoreRequest, parse: Callable[[str], T]) -> StoredResponse[T] | None:
        """Return the parsed response to `request`, or None on a cache miss.

        An entry that is damaged or from another endpoint is a miss. In replay mode, a miss raises
        `CannotScore`.
        """
        if self.mode == "refresh" and request.key not in self._refreshed_keys:
            return None
        path = self._get_entry_path(request.key)
        location = f"{path.name} in {self.directory.name}"
        try:
            entry = json.loads(path.read_bytes())
            if entry["format"] not in (1, FORMAT_VERSION) or entry["key"] != request.key:
                raise ValueError(f"`format` must be 1 or {FORMAT_VERSION} and `key` must match the file name")
            if request.endpoint and entry.get("endpoint", request.endpoint) != request.endpoint:
                return None
            response_text = restore_response(entry["answer"], entry.get("quotations", []), request.text)
            return StoredResponse(parse(response_text), entry.get("response_model"))
        except FileNotFoundError, NotADirectoryError:
            problem = f"no stored verdict for this conversation and rubric ({location})"
        except (OSError, ValueError, LookupError, TypeError, CannotScore) as error:
            problem = f"the stored verdict {location} is damaged ({error})"
            if self.mode != "replay":
                self.warnings.add(f"Warning: {problem}, so the request was sent again.")
        if self.mode == "replay":
            raise CannotScore(f"{problem}. Run once with --agenteval-verdicts use, and commit the store.")
        return None

    def save(self, request: StoreRequest, response_text: str, **metadata: Any) -> str:
        """Store the masked `response_text`, and return the text that `load` will parse.

        On a write error, add a warning.
        """
        masked_text, quotations = mask_response(response_text, request.text)
        fields = {**metadata, "endpoint": request.endpoint, "quotations": quotations or None}
        present_fields = {name: value for name, value in fields.items() if value is not None}
        entry = {"format": FORMAT_VERSION, "key": request.key, **present_fields, "answer": masked_text}
        content = json.dumps(entry, indent=1) + "\n"
        if cache_root := self._cache_root:
            get_cache_directory(cache_root, STORE_DIRECTORY_NAME)
            self._cache_root = None
        try:
            write_atomically(self._get_entry_path(request.key), content, durable=False)
        except OSError as error:
            self.warnings.add(f"Warning: verdicts could not be stored: {error.strerror}.")
        else:
            if self.mode == "refresh":
                self._refreshed_keys.add(request.key)
        return restore_response(masked_text, quotations, request.text)
