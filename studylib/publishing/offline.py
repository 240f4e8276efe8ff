"""A Sphinx extension for reading with no network: formulas become MathML, and no script comes from outside."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert


def _renderer(display: str) -> Any:
    def visit(translator: Any, node: nodes.Element) -> None:
        markup = convert(node.astext(), display=display)
        translator.body.append(f'<div class="study-scroll">{markup}</div>' if display == "block" else markup)
        raise nodes.SkipNode

    return visit, None


def _drop_thebe(_app: Any, _page: str, _template: str, context: dict[str, Any], _tree: Any) -> None:
    """Jupyter Book adds Thebe's loader, which names a CDN, even with Thebe off."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename} {s.attributes}".lower()]


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", _renderer("inline"), _renderer("block"))
    app.connect("html-page-context", _drop_thebe, priority=900)
    return {"parallel_read_safe": True}
