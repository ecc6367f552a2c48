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
    rows = re.findall(r"^\| ([^|]+) (?:\| [^|]+ ){3}\| ([\d.]+) \|$", (DOCS / "performance.md").read_text(), re.M)
    names, ratios = zip(*((name, float(ratio)) for name, ratio in rows[::-1] if name.startswith(SHOWN)), strict=True)
    figure = Figure((8, 0.22 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios, 0.6, color="#0072b2"), fmt="%.1f", padding=3, fontsize=8)
    axes.set(xlabel="times as fast as the fastest package", ymargin=0.01)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
