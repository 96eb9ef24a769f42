"""Tables as Markdown and LaTeX. Whatever a name holds, it stays text."""

import re
from collections.abc import Callable, Sequence

from recon.errors import printable
from recon.results.reporting.tables import Cell, Table

NOTICE = "For research, not for clinical use."
LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*'"},  # Braces keep these from being an argument, or part of a ligature.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": r"\textendash{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "µ": r"$\mu$",
}
LATEX_LETTER = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")  # Every font encoding has these.
LATEX_START = r"""% Compile this file as it is, \input it into a paper, or copy a table from it. NOTICE
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\reconpage{}\def\reconend{}
\else
  \documentclass{article}
  \usepackage[a4paper,landscape,margin=15mm]{geometry}
  \IfFileExists{booktabs.sty}{\usepackage{booktabs}}{}
  \IfFileExists{lmodern.sty}{\usepackage{lmodern}\usepackage[T1]{fontenc}}{}
  \pagestyle{empty}
  \def\reconpage{\clearpage}\def\reconend{\end{document}}
  \begin{document}
\fi
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
""".replace("NOTICE", NOTICE)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _cells(row: list[Cell], as_text: Callable[[str], str], bold: str) -> list[str]:
    return [bold.format(as_text(cell.text)) if cell.is_best else as_text(cell.text) for cell in row]


def _markdown_text(text: str) -> str:
    """The last two rules keep a name from becoming a link by itself."""
    return re.sub(r"([\\`*_\[\]<>|#&$~!@]|:(?=\S)|(?<=www)\.)", r"\\\1", one_line(text))


def markdown(pages: Sequence[Sequence[Table]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = []
    for table in (table for page in pages for table in page):
        lines += [f"## {_markdown_text(table.title)}", ""]
        lines += [line(list(map(_markdown_text, table.head))), line(["---"] * len(table.head))]
        lines += [line(_cells(row, _markdown_text, "**{}**")) for row in table.rows]
        lines += ["", _markdown_text(table.caption), ""]
    return "\n".join([*lines, NOTICE, ""])


def _latex_text(text: str) -> str:
    """A letter that pdfLaTeX has no glyph for is given by its code point."""

    def sign(character: str) -> str:
        is_known = LATEX_LETTER.match(character)
        return LATEX_SIGNS.get(character) or (character if is_known else f"(U+{ord(character):04X})")

    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(map(sign, one_line(text))))


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"    {' & '.join(cells)} \\\\"

    def text(cell: str) -> str:
        return re.sub(r"^-(?=\d+\.\d+( |$))", "$-$", _latex_text(cell))

    lines = [
        r"\begin{table}[htbp]",
        r"  \centering\small",
        rf"  \caption{{{_latex_text(table.title)}. {_latex_text(table.caption)}}}",
        r"  \smallskip",
        rf"  \begin{{tabular}}{{{'l' * len(table.head)}}}",
        r"    \toprule",
        line(list(map(_latex_text, table.head))),
        r"    \midrule",
        *(line(_cells(row, text, r"\textbf{{{}}}")) for row in table.rows),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def latex(pages: Sequence[Sequence[Table]]) -> str:
    """On its own, the file gives each group of tables a page."""
    parts = ["\n\n".join(map(_latex_table, page)) + "\n\\reconpage" for page in pages]
    return "\n".join([LATEX_START, "\n\n".join(parts) or "No set has scores.", r"\reconend", ""])
