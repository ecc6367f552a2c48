"""Draw docs/speed.svg from the table of bench/matrix.py in docs/performance.md.

python bench/chart.py
"""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
SHOWN = ("arrays, 2,000", "table, 2,000 sites", "60 columns", "boundaries", "one fit")


def main():
    rows = re.findall(
        r"^\| (.+) \| .+ \| .+ \| .+ \| ([\d.]+) \| (\d+).*\|$", (DOCS / "performance.md").read_text(), re.M
    )
    names, ratios, targets = zip(*((n, float(r), int(t)) for n, r, t in rows[::-1] if n.startswith(SHOWN)), strict=True)
    figure = Figure((8, 0.22 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    colours = ["#0072b2" if ratio >= target else "#d55e00" for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(names, ratios, 0.6, color=colours)
    for name, ratio, target in zip(names, ratios, targets, strict=True):
        axes.text(max(ratio, target) + 0.7, name, f"{ratio:.1f}", va="center", fontsize=8)
    axes.plot(targets, names, "k|", markersize=11, label="target")
    axes.set(xlabel="times as fast as the fastest package", ymargin=0.01)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
