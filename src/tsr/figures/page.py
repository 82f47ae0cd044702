"""A page of headings, text, tables and pictures, as one HTML file or as Markdown."""

import base64
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from tsr.analysis.tables import Rows, markdown_text, to_markdown
from tsr.figures.cards import Card
from tsr.figures.fonts import is_right_to_left
from tsr.figures.style import to_png


class Picture(NamedTuple):
    file: str
    description: str
    png: bytes


@dataclass
class Page:
    title: str
    blocks: list[tuple[str, Any]] = field(default_factory=list)
    side_pictures: dict[str, bytes] = field(default_factory=dict)

    def heading(self, text: str) -> None:
        self.blocks.append(("heading", text))

    def subheading(self, text: str) -> None:
        self.blocks.append(("subheading", text))

    def text(self, text: str) -> None:
        self.blocks.append(("text", text))

    def code(self, text: str) -> None:
        self.blocks.append(("code", text))

    def table(self, rows: Rows) -> None:
        if rows:
            self.blocks.append(("table", rows))

    def picture(self, name: str, description: str, figure: Figure) -> None:
        self.blocks.append(("picture", Picture(f"{name}.png", description, to_png(figure))))

    def gallery(self, cards: Sequence[Card], size: Literal["small", "single", "medium", "large"] = "medium") -> None:
        """For HTML only."""
        if cards:
            self.blocks.append(("gallery", (cards, size)))

    def side_picture(self, name: str, figure: Figure) -> None:
        """A file beside the page, with what a gallery shows."""
        self.side_pictures[f"{name}.png"] = to_png(figure)

    def files(self, html_name: str) -> dict[str, str | bytes]:
        """The page, which needs no other file, and its pictures."""
        environment = Environment(loader=PackageLoader("tsr.figures"), autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        environment.tests["right_to_left"] = lambda value: is_right_to_left(str(value))
        pictures = {content.file: content.png for kind, content in self.blocks if kind == "picture"}
        html = environment.get_template("page.html").render(page=self)
        html = html.encode(errors="backslashreplace").decode()  # a file name need not be valid Unicode
        return {html_name: html, **pictures, **self.side_pictures}

    def markdown(self) -> str:
        writers: dict[str, Any] = {
            "heading": lambda text: f"## {markdown_text(text)}",
            "subheading": lambda text: f"### {markdown_text(text)}",
            "text": lambda text: "  \n".join(map(markdown_text, text.splitlines())),
            "code": lambda text: textwrap.indent(text, "    "),
            "table": to_markdown,
            "picture": lambda picture: f"![{markdown_text(picture.description)}]({picture.file})",
        }
        parts = [f"# {markdown_text(self.title)}", *(writers[kind](content) for kind, content in self.blocks)]
        return "\n\n".join(parts) + "\n"
