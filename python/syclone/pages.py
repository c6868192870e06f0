"""Filling the HTML templates beside this module."""

from typing import Any


def render(template: str, **values: Any) -> str:
    """Every value is escaped, so that a name from a user's file stays text."""
    import jinja2  # Slow to import, and most commands write no page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("syclone"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(values)
