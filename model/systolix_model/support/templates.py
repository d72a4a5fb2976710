"""Renders the Jinja templates in a package's `templates` directory."""

from functools import cache

import jinja2


def render_template(package: str, template: str, /, **values: object) -> str:
    return _get_environment(package).get_template(f"{template}.jinja").render(values)


@cache
def _get_environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html.jinja"], default_for_string=False),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
