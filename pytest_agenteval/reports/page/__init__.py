"""The HTML report: one self-contained file that makes no network requests.

The summary is static HTML. The cases are embedded as JSON, which the script parses on demand and inserts
only as text nodes.
"""

import base64
import hashlib
from importlib import resources

import jinja2

from ...model.run import Run
from .. import content, formatting
from ..terminal import format_case_counts
from .cases import iter_embedded_data
from .plot import build_plot

FORMAT_VERSION = 1


def render_html(run: Run) -> str:
    """Return the HTML report of `run`, with its stylesheet, script and data inlined."""
    style = _read_resource("report.css")
    script = _read_resource("report.js")
    security_policy = (
        f"default-src 'none'; script-src '{_compute_csp_hash(script)}'; "
        f"style-src '{_compute_csp_hash(style)}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    case_labels = run.get_display_names()
    return environment.from_string(_read_resource("report.html")).render(
        run=run,
        format_version=FORMAT_VERSION,
        security_policy=security_policy,
        style=style,
        script=script,
        case_labels=case_labels,
        case_counts=format_case_counts(run),
        embedded_data=iter_embedded_data(run, case_labels),
        content=content,
        formatting=formatting,
        build_plot=build_plot,
    )


def _read_resource(file_name: str) -> str:
    return resources.files(__name__).joinpath(file_name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    """Return the Content-Security-Policy hash that allows the inline script or style `source`."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"sha256-{base64.b64encode(digest).decode()}"
