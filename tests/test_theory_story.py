"""The script that draws the figures of docs/theory.md."""

import re
from pathlib import Path

import pytest
from matplotlib.image import imread

from scripts import story


@pytest.mark.compiles
def test_it_draws_the_figures_that_the_docs_show(tmp_path, capsys):
    story.main(["--quick", "--out", str(tmp_path)])
    page = (Path(__file__).parents[1] / "docs" / "theory.md").read_text(encoding="utf-8")
    assert {x.name for x in tmp_path.iterdir()} == set(re.findall(r"figures/(\w+\.png)", page))
    assert all(imread(path).std() > 0.05 for path in tmp_path.iterdir())
    assert re.findall(r"against (\w): exponent -?\d", capsys.readouterr().out) == ["K", "d", "H"]


def test_a_quick_run_cannot_replace_the_real_figures(capsys):
    with pytest.raises(SystemExit):
        story.main(["--quick"])
    assert "--quick needs --out" in capsys.readouterr().err
