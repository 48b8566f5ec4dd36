"""Every Python example in the README and the docs runs, and every name they link to exists."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import jlsvi

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    assert "jlsvi" in runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in jlsvi, jlsvi.envs, jlsvi.features, jlsvi.randnla, jlsvi.theory:
        assert all(hasattr(module, name) for name in module.__all__)
        assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.slow
def test_the_readmes_first_command_learns(tmp_path, monkeypatch):
    from jlsvi.cli import main

    monkeypatch.chdir(tmp_path)
    command = re.search(r"&& (jlsvi sweep .*)", blocks(PAGES[0], "sh")[0])[1]
    assert main([*shlex.split(command)[1:], "--no-cache"]) == 0
    regret = jlsvi.load("results/river-swim").cumulative_regret
    assert regret.sizes["seed"] == 256
    assert regret.isel(episode=-1).mean() < 200


@pytest.mark.slow
def test_own_bonus_script(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_bonus.py", "300"])
    results = runpy.run_path(str(ROOT / "scripts/own_bonus.py"))["results"]
    assert (results.cumulative_regret.isel(episode=-1).mean("seed") < 300).all()
