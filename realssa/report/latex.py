"""A leaderboard as booktabs tables, in ASCII, for any TeX engine and with no other package."""

import itertools
import unicodedata
from collections.abc import Sequence

from realssa.metrics import METRICS
from realssa.report import notes, tables
from realssa.report.cells import FALLING, SEEN, Cell, Column, Columns
from realssa.report.names import printable
from realssa.terminal import counted

_HEAD = "% Written by `realssa leaderboard --latex`. Put \\usepackage{booktabs} in the preamble, and \\input this file."
_BOLD = "Bold marks a best value that a paired test at 95 % puts ahead of every other ranked row."
_MARKS = {
    SEEN: (r"\dagger", "Trained on some of the test clips, and not ranked."),
    FALLING: (r"\ast", "The validation loss was still falling."),
}
_OTHER_MARK = (r"\ddagger", "The code has changed since it was scored.")
_USUAL = ("sdri", "pesq", "dnsmos_ovrl", "nisqa", "wer", "suppression")
_ROWS_IN_A_TABLE = 36

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{
        letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
    },
    **{
        sign: f"$\\{name}$"
        for sign, name in zip("±×≈≤≥→·", ("pm", "times", "approx", "leq", "geq", "to", "cdot"), strict=True)
    },
    **{
        letter: f"{{\\{name}}}"
        for letter, name in zip("ßæÆœŒøØłŁı", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"), strict=True)
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "[": "{[}",  # a line that began with [ or * would be read as an option of the \\ before it
    "*": "{*}",
    "−": "$-$",
    "–": "{--}",
    "—": "{---}",
    "“": "{``}",
    "”": "{''}",
    "‘": "{`}",
    "’": "{'}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def escaped(text: str) -> str:
    r"""Text that TeX prints as it is. A character that its standard fonts lack is printed as its code point.

    >>> print(escaped("50% of a_b, café 好"))
    50\% of a\_b, caf\'{e} {[}U+597D]
    """
    parts = [_character(each) for each in unicodedata.normalize("NFC", printable(text))]
    # Two hyphens or apostrophes in a row would be joined into one dash or quotation mark.
    return "".join(
        f"{{}}{part}" if before + part in ("--", "''") else part
        for before, part in zip(["", *parts], parts, strict=False)
    )


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isascii():
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    plainer = unicodedata.normalize("NFKC", character)
    return "".join(map(_character, plainer)) if plainer != character else f"{{[}}U+{ord(character):04X}]"


def latex(board: Sequence[Columns], chosen: Sequence[str] | None = None) -> str:
    """`leaderboard.tex`: each ranking and the train-by-test table, with the `chosen` columns or the usual metrics."""
    blocks = [_HEAD]
    for number, columns in enumerate(board, 1):
        group = columns.group
        users = [name for name in group.metrics if name not in METRICS]
        table = tables.ranking(columns, chosen or [group.metric, "steps", *_USUAL, *users])
        caption = [f"Results on {tables.title(group)}, {counted(len(group.items), 'item')}."]
        if any(cell.deviation for line in table.lines for cell in line):
            seeds = sorted({len(row.results) for row in group.rows} - {1})
            caption.append(f"± is the standard deviation over {' or '.join(map(str, seeds))} seeds.")
        if notes.has_own_overlap(group):
            caption.append(notes.OWN_OVERLAP)
        shown = table.columns if "rank" in (chosen or ()) else table.columns[1:]
        blocks += _tables(shown, caption, str(number))
    if across := tables.train_by_test(board, chosen):
        caption = [f"{across.title}.", *(note for note in across.notes if SEEN not in note)]
        blocks += _tables(across.columns, caption, "train-by-test")
    return "\n\n".join(blocks) + "\n"


def _tables(columns: Sequence[Column], caption: Sequence[str], label: str) -> list[str]:
    """One table, or several where the lines would run off a page."""
    cells = [cell for column in columns for cell in column.cells]
    sentences = [*caption, _BOLD] if any(cell.best for cell in cells) else caption
    marks = dict(_MARKS.get(flag, _OTHER_MARK) for cell in cells for flag in cell.flags)
    legend = [escaped(" ".join(sentences)), *(f"$^{{{mark}}}${meaning}" for mark, meaning in marks.items())]
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines = [" & ".join(map(_cell, line)) + r" \\" for line in zip(*(each.cells for each in columns), strict=True)]
    blocks = []
    for first in range(0, len(lines), _ROWS_IN_A_TABLE):
        title = (
            rf"\caption{{{' '.join(legend)}}}\label{{tab:realssa-{label}}}" if not first else r"\caption{Continued.}"
        )
        block = [
            r"\begin{table}[htbp]",
            title,
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\smallskip",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *_bands(columns),
            " & ".join(map(_heading, columns)) + r" \\",
            r"\midrule",
            *lines[first : first + _ROWS_IN_A_TABLE],
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(block))
    return blocks


def _bands(columns: Sequence[Column]) -> list[str]:
    """A line of headings that each span several columns, and the rules under them."""
    headings, rules, start = [], [], 1
    for band, members in itertools.groupby(columns, lambda column: column.band):
        width = len(list(members))
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(band)}}}")
        if band:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(headings) + r" \\", " ".join(rules)] if rules else []


def _heading(column: Column) -> str:
    words = column.heading.rsplit(" ", 1) if column.numeric else [column.heading]
    parts = [escaped(part) for part in ([*words, f"({column.unit})"] if column.unit else words)]
    return parts[0] if len(parts) == 1 else r"\begin{tabular}[b]{@{}r@{}}" + r"\\".join(parts) + r"\end{tabular}"


def _cell(cell: Cell) -> str:
    text = escaped(cell.text)
    if cell.order is not None and text.startswith("-"):
        text = f"$-${text[1:]}"
    if cell.best:
        text = rf"\textbf{{\boldmath {text}}}" if "$" in text else rf"\textbf{{{text}}}"
    if cell.deviation:
        text += rf" $\pm$ {cell.deviation}"
    if cell.detail and not cell.detail.startswith("#"):  # the rank among causal rows means nothing without ranks
        text += f" ({escaped(cell.detail)})"
    return text + "".join(f"$^{{{_MARKS.get(flag, _OTHER_MARK)[0]}}}$" for flag in cell.flags)
