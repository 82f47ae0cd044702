"""Rows of values as a LaTeX table, in which users' text stays text."""

import re

from tsr.analysis.tables import Rows

COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "×": r"$\times$",
    "–": "--",
    "…": r"\dots{}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-"},  # an option after \\, or two hyphens as a dash
}
IN_ANY_FONT = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")
HEAD = "% Needs \\usepackage{booktabs}. Include it with \\input{report}.\n"


def to_latex(rows: Rows, caption: str, left: int, bold_first: bool = False) -> str:
    """A float. The first `left` columns are text, and the others numbers."""
    header, *body = ([latex_text(cell) for cell in line] for line in [rows[0], *(row.values() for row in rows)])
    body = [[*line[:left], *map(_number, line[left:])] for line in body]
    if bold_first:
        body[0] = [f"\\textbf{{{cell}}}" for cell in body[0]]
    lines = [f"    {' & '.join(line)} \\\\" for line in [header, *body]]
    return "\n".join(
        [
            "\\begin{table}",
            "  \\centering\\small\\setlength{\\tabcolsep}{3pt}",
            f"  \\caption{{{latex_text(caption)}}}",
            f"  \\begin{{tabular}}{{{'l' * left}{'r' * (len(header) - left)}}}",
            "    \\toprule",
            lines[0],
            "    \\midrule",
            *lines[1:],
            "    \\bottomrule",
            "  \\end{tabular}",
            "\\end{table}\n",
        ]
    )


def latex_text(value: object) -> str:
    text = "".join(character for character in " ".join(str(value).split()) if character.isprintable())
    return re.sub(r"\{-\}(?!\{-\})", "-", "".join(map(_character, text)))


def _number(cell: str) -> str:
    """With a true minus, and its interval in small print."""
    return re.sub(r"\(.*\)", r"{\\scriptsize\\mdseries\g<0>}", re.sub(r"(?<![e-])-(?=\d)", "$-$", cell))


def _character(character: str) -> str:
    if character in COMMANDS or IN_ANY_FONT.match(character):
        return COMMANDS.get(character, character)
    # pdfLaTeX stops at a character that it has no font for. XeLaTeX and LuaLaTeX take any.
    return f"\\ifdefined\\Umathchar {character}\\else(U+{ord(character):04X})\\fi{{}}"
