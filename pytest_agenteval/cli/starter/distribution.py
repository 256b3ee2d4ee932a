"""The source from which a CI runner installs pytest-agenteval.

The workflow never installs it by name, because anyone could register that name on PyPI.
"""

import base64
import csv
import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from ...model.errors import InputError

_DISTRIBUTION_NAME = "pytest-agenteval"
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_WHEEL_METADATA = (
    f"Wheel-Version: 1.0\nGenerator: {_DISTRIBUTION_NAME}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def validate_requirement(requirement: str) -> None:
    """Raise `InputError` unless `requirement` is a path or a URL without credentials."""
    if not re.search(r"[/@]|\.(whl|tar\.gz)$", requirement):
        raise InputError(
            f"--install: {requirement!r} would be looked up on PyPI, where this project is not published. "
            f"Pass a path or a URL, such as '{_DISTRIBUTION_NAME} @ git+https://HOST/REPOSITORY@COMMIT'."
        )
    if re.search(r"https?://(?![^/@]*\$\{)[^/@\s]+@", requirement):
        raise InputError("--install: the URL contains a credential, which would be committed. Remove it.")


def find_public_requirement() -> str | None:
    """Return a requirement pinned to the installed commit or archive, if it is a public GitHub URL."""
    origin = json.loads(metadata.distribution(_DISTRIBUTION_NAME).read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    # github.com is the only host that a runner can certainly reach.
    if (url.scheme, url.netloc, url.query) != ("https", "github.com", "") or "subdirectory" in origin:
        return None
    if vcs_info := origin.get("vcs_info"):
        return f"{_DISTRIBUTION_NAME} @ {vcs_info['vcs']}+{url.geturl()}@{vcs_info['commit_id']}"
    if sha256 := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        return f"{_DISTRIBUTION_NAME} @ {url.geturl()}#sha256={sha256}"
    return None


@dataclass(frozen=True, slots=True)
class VendoredWheel:
    """The installed package, repackaged as a reproducible wheel without a build backend or network."""

    directory: Path

    @property
    def _stem(self) -> str:
        return f"{_PACKAGE_DIRECTORY.name}-{metadata.version(_DISTRIBUTION_NAME)}"

    @property
    def path(self) -> Path:
        return self.directory / f"{self._stem}-py3-none-any.whl"

    def write(self) -> None:
        """Build the wheel and write it to `path`."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as wheel:
            for name, content in self._collect_files().items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o100644 << 16
                wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
        self.directory.mkdir(parents=True, exist_ok=True)
        # This need not be atomic: the workflow is written later, so a rerun replaces a partial wheel.
        self.path.write_bytes(archive.getvalue())

    def _collect_files(self) -> dict[str, bytes]:
        """Return the content of the package files and the .dist-info files, by archive path."""
        files = {
            path.relative_to(_PACKAGE_DIRECTORY.parent).as_posix(): path.read_bytes()
            for path in sorted(_PACKAGE_DIRECTORY.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
        }
        dist_info = f"{self._stem}.dist-info"
        distribution = metadata.distribution(_DISTRIBUTION_NAME)
        for name in ("METADATA", "entry_points.txt"):
            files[f"{dist_info}/{name}"] = (distribution.read_text(name) or "").encode()
        files[f"{dist_info}/WHEEL"] = _WHEEL_METADATA.encode()
        record = io.StringIO()
        rows = [(name, _compute_record_hash(content), len(content)) for name, content in files.items()]
        csv.writer(record).writerows([*rows, (f"{dist_info}/RECORD", "", "")])
        files[f"{dist_info}/RECORD"] = record.getvalue().encode()
        return files


def _compute_record_hash(content: bytes) -> str:
    """Return the hash of `content` in the format of a wheel's RECORD file."""
    digest = hashlib.sha256(content).digest()
    return f"sha256={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"
