"""Templates of the files that `agenteval init` generates."""

import json
from importlib import resources

import jinja2


def render_template(name: str, /, **variables: object) -> str:
    """Render this package's template `name`.jinja with `variables`."""
    # Jinja's default delimiters conflict with the expression syntax of GitHub Actions.
    environment = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # A JSON string or list is also valid TOML and YAML.
    environment.filters.update(to_json=lambda value: json.dumps(value, ensure_ascii=False))
    template = resources.files(__name__).joinpath(f"{name}.jinja").read_text("utf-8")
    return environment.from_string(template).render(variables)
