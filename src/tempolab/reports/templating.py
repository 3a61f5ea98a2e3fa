"""The HTML templates."""

from jinja2 import Environment, PackageLoader

# The environment caches the compiled templates.
_ENVIRONMENT = Environment(loader=PackageLoader("tempolab.reports"), autoescape=True)


def render_template(template_name: str, **variables: object) -> str:
    """Renders a file of `templates/`, with every variable HTML-escaped."""
    return _ENVIRONMENT.get_template(template_name).render(variables)
