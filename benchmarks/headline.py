"""Draws the README's plot from the tables of docs/benchmarks.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
# Each bar: the first cell of its row, which of the rows that start so, and the column of the ratio.
PEERS = {
    "CTranslate2": {
        "t5-small, in batches": ("t5-small, newstest2014 en-de", 0, 3),
        "tiny, in batches": ("`tiny`, Multi30k test2016", 0, 3),
        "t5-small, one sentence a call": ("t5-small, newstest2014 en-de", 1, 3),
        "tiny, one sentence a call": ("`tiny`, Multi30k test2016", 1, 3),
        "t5-small, serving 32 clients": ("CTranslate2 server", 0, 2),
    },
    "Eole": {"Training tiny": ("`tiny`", 0, 2), "Training base": ("`base`", 0, 2)},
}


def ratio(start: str, which: int, column: int) -> float:
    rows = re.findall(rf"^\| {re.escape(start)} \|.*", (DOCS / "benchmarks.md").read_text("utf-8"), re.MULTILINE)
    return float(rows[which].split("|")[1 + column].split()[0])


def main() -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for peer, bars in PEERS.items():
        axes.bar_label(axes.barh(list(bars), [ratio(*each) for each in bars.values()], label=peer), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="tolka's speed, as a multiple of the peer's", xmargin=0.1)
    axes.invert_yaxis()
    axes.legend(title="Peer", frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(DOCS / "headline.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
