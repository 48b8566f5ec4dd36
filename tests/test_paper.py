"""What goes into a paper: LaTeX tables, and figures that can be printed."""

import io
import shutil
import subprocess
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from synthetic import fail, synthetic

import jlsvi
from jlsvi import plot, results
from jlsvi.results.tex import escaped

LABELS = [r"a_b 5% & \c", "[x] {$#~^<>|} a--b", "*β=1", r"$\beta_1$"]


def cells(table):
    return [line.removesuffix(r" \\").split(" & ") for line in table.splitlines() if " & " in line]


def pdf(figure):
    figure.savefig(file := io.BytesIO(), format="pdf")
    return file.getvalue()


def test_the_table_has_means_and_intervals_with_the_best_in_bold():
    ds = synthetic(agent=["a", "b"], env=["x", "y", "z"])
    ds.cumulative_regret.loc["b", "y"] = 1234.0
    ds.cumulative_regret.loc["a", "y"] = 2e-7
    ds.cumulative_regret.loc[:, "z"] = np.nan
    ds.returns.loc["b", "z"] = 3.0
    table = jlsvi.summary(fail(ds, agent="b", env="x"))
    head, x, y, z = cells(results.latex(table))
    mean, low, high = (f"{value:#.3g}" for value in table.loc[0, ["mean", "low", "high"]])
    assert head == ["", "a", "b"]
    assert x[1] == rf"$\mathbf{{{mean}}}$ {{\scriptsize $[{low},\ {high}]$}}"
    assert x[2] == r"-- {\scriptsize (8 failed)}"
    assert y[1].startswith(r"$\mathbf{2.00 \times 10^{-7}}$")
    assert y[2].startswith("$1{,}234$")
    assert z[0] == "z (mean return in the last fifth)"
    assert ["mathbf" in cell for cell in z] == [False, False, True]


def test_labels_are_escaped_unless_they_are_mathematics():
    assert escaped(LABELS[0]) == r"a\_b 5\% \& \textbackslash{}c"
    assert escaped(LABELS[2]) == r"{}*\ensuremath{\beta}=1"
    assert escaped(LABELS[3]) == r"\$\textbackslash{}beta\_1\$"
    assert escaped(r"a_b $x_1$, beta=1 $", math=True) == r"a\_b $x_1$, $\beta$=1 \$"


def test_what_is_no_table_is_refused():
    table = jlsvi.summary(synthetic(agent=["a", "b"]))
    for bad in table[["mean"]], table[:0], None, pd.concat([table, table]):
        with pytest.raises(ValueError, match=r"^table"):
            results.latex(bad)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_compiles(tmp_path):
    ds = fail(synthetic(agent=LABELS, env=LABELS[:2]), agent=LABELS[1], seed=0)
    tables = [jlsvi.summary(ds), jlsvi.exponents(ds), results.aggregate(ds)]
    body = [results.latex(table, math=math) for table in tables for math in (False, True)]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny"
    (tmp_path / "paper.tex").write_text("\n\n".join([start, *body, r"\end{document}"]))
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_pdf_has_a_type_3_font(tmp_path):
    ds, before = (
        synthetic(agent=["β", "b"]).drop_vars("cumulative_regret"),
        dict(matplotlib.rcParams),
    )
    files = [plot.save_figures(ds, tmp_path, "pdf")[0].read_bytes()]
    with plot.style(math=True):
        files.append(pdf(plot.returns(synthetic(beta=[1, 2]), Figure().subplots()).figure))
    assert all(b"/FontFile2" in file and b"/Type3" not in file for file in files)
    assert matplotlib.rcParams["pdf.fonttype"] == before["pdf.fonttype"] == 3


@pytest.mark.parametrize(("width", "inches"), [("column", 3.25), ("page", 6.75), (5.5, 5.5)])
def test_a_figure_has_the_width_of_the_paper_and_its_text_fits(width, inches):
    ds = synthetic(agent=["epsilon-greedy", "lsvi-ucb"], env=["combination-lock", "y", "z"])
    with plot.style(width):
        figure = plot.panels(ds, plot.regret, Figure())
        figure.draw_without_rendering()
        box = figure.get_tightbbox()
    assert figure.get_figwidth() == pytest.approx(inches)
    assert 0 <= box.x0 < box.x1 <= inches


def looks(ax):
    return {
        x.get_label(): (x.get_color(), x.get_marker(), x._unscaled_dash_pattern) for x in ax.lines
    }


def test_an_agent_has_one_look_everywhere_which_needs_no_colour():
    agents = list("abcdefg")
    ds = synthetic(unused=dict.fromkeys(agents, ()), agent=agents, env=["x", "y"])
    first, second = map(looks, plot.panels(ds, plot.returns, Figure()).axes)
    assert first == second
    assert all(len(set(part)) == 7 for part in zip(*first.values(), strict=True))
    some = plot.regret(ds.sel(agent=["f", "c"], env="y"), Figure().subplots())
    assert looks(some) == {agent: first[agent] for agent in "fc"}


def test_curves_that_are_added_to_the_same_axes_look_different():
    ax = Figure().subplots()
    for beta in [1, 2], [3, 4]:
        plot.regret(synthetic(beta=beta), ax)
    assert len({colour for colour, *_ in looks(ax).values()}) == 4


def test_mathematics_is_typeset_on_request_and_never_broken_across_lines():
    label = "x" * 40 + r" $\beta = c \cdot d \cdot H \cdot \sqrt{\iota} + 1 + 2 + 3 + 4 + 5 + 6$"
    with plot.style(math=True):
        ax = plot.regret(synthetic(agent=[label, "$5"], beta=[1, 2]), Figure().subplots())
        ax.figure.draw_without_rendering()
    assert label[41:] in ax.lines[0].get_label()
    assert ax.lines[3].get_label() == r"\$5, $\beta$=2"


def test_linear_regret_squashes_no_other_curve():
    ds = synthetic(agent=["a", "b"])
    assert plot.regret(ds, Figure().subplots()).get_yscale() == "linear"
    ds.cumulative_regret.loc["b"] **= 2
    assert plot.regret(ds, Figure().subplots()).get_yscale() == "log"
    assert plot.regret(ds, Figure().subplots(), scale="linear").get_yscale() == "linear"


def test_the_command_sizes_figures_and_spares_a_table_of_the_users(command, monkeypatch):
    ds = synthetic(beta=[1.0, 2.0]).drop_vars("cumulative_regret")
    monkeypatch.setattr(jlsvi, "load", lambda *_, **__: ds)
    assert command("plot saved --out paper --format pdf --width Column --math")[0] == 0
    assert b"/MediaBox [ 0 0 234 " in Path("paper/returns.pdf").read_bytes()
    assert r"$\beta$=1" in Path("paper/summary.tex").read_text()
    Path("paper/summary.tex").write_text("mine")
    assert "left as it is" in command("plot saved --out paper")[2]
    assert Path("paper/summary.tex").read_text() == "mine"
    for width in "colum", "0", "1x":
        status, _, remarks = command(f"plot saved --out paper --width {width}")
        assert (status, "width" in remarks) == (2, True)


def test_none_in_a_grid_is_labelled_and_a_lacking_key_is_not():
    ds = synthetic(agent=["a", "b"], beta=[np.nan, 0.1], unused={"b": ["beta"]})
    labels = results.tables.row_labels(jlsvi.summary(ds), ["agent", "beta"])
    assert labels == ["a, beta=default", "a, beta=0.1", "b"]
    assert "a, beta=default" in results.latex(jlsvi.summary(ds))
