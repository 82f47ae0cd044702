"""A page of headings, text, tables and pictures, as one HTML file or as Markdown."""

import base64
import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from tsr.analysis.tables import Rows, markdown_text, to_markdown
from tsr.figures.style import to_png


class Picture(NamedTuple):
    file: str
    description: str
    png: bytes


@dataclass
class Page:
    title: str
    blocks: list[tuple[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append(("heading", text))

    def text(self, text: str) -> None:
        self.blocks.append(("text", text))

    def code(self, text: str) -> None:
        self.blocks.append(("code", text))

    def table(self, rows: Rows) -> None:
        if rows:
            self.blocks.append(("table", rows))

    def picture(self, name: str, description: str, figure: Figure) -> None:
        self.blocks.append(("picture", Picture(f"{name}.png", description, to_png(figure))))

    def files(self, html_name: str) -> dict[str, str | bytes]:
        """The page, which needs no other file, and its pictures."""
        environment = Environment(loader=PackageLoader("tsr.figures"), autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        pictures = {content.file: content.png for kind, content in self.blocks if kind == "picture"}
        return {html_name: environment.get_template("page.html").render(page=self), **pictures}

    def markdown(self) -> str:
        writers: dict[str, Any] = {
            "heading": lambda text: f"## {markdown_text(text)}",
            "text": lambda text: "  \n".join(map(markdown_text, text.splitlines())),
            "code": lambda text: textwrap.indent(text, "    "),
            "table": to_markdown,
            "picture": lambda picture: f"![{markdown_text(picture.description)}]({picture.file})",
        }
        parts = [f"# {markdown_text(self.title)}", *(writers[kind](content) for kind, content in self.blocks)]
        return "\n\n".join(parts) + "\n"
