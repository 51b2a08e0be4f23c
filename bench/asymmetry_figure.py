"""Draws docs/asymmetry.png: python -m bench.asymmetry_figure"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.neighbors import kneighbors_graph

from bitkin._utils.matrices import Array
from bitkin.evaluation import graph_asymmetry


def draw(ax: Any, title: str, points: Array, edges: Array) -> None:
    for start, end in np.argwhere(edges):
        mutual = edges[end, start]
        style = {"arrowstyle": "-" if mutual else "-|>", "color": "0.65" if mutual else "tab:red"}
        ax.annotate("", points[end], points[start], arrowprops=style | {"shrinkA": 4, "shrinkB": 4})
    ax.scatter(*points.T, color="black", s=22, zorder=3)
    ax.set(title=f"{title}\nasymmetry {graph_asymmetry(edges):.2f}", xticks=[], yticks=[])


def main() -> None:
    rng, classes = np.random.default_rng(3), np.arange(15) % 3
    points = np.array([[0, 0], [3, 0.5], [1.3, 2.6]])[classes] + rng.normal(0, 0.55, (15, 2))
    nodes = np.arange(15)
    depths = np.log2(nodes + 1).astype(int)
    tree = np.column_stack([(nodes + 1.5) / 2**depths, -depths])

    figure = Figure((10, 3.5), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    same_class = (classes[:, None] == classes) & (nodes[:, None] != nodes)
    draw(left, "b has the class of a", points, same_class)
    draw(middle, "b is one of a's 2 nearest", points, kneighbors_graph(points, 2).toarray() > 0)
    draw(right, "b is the general term for a", tree, (nodes[:, None] - 1) // 2 == nodes)
    figure.savefig(Path(__file__).parents[1] / "docs" / "asymmetry.png", dpi=90)


if __name__ == "__main__":
    main()
