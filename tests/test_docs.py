"""Every example and command in the README and the docs runs, and all that they link to exists."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import require_gymnax

import jlsvi

pytestmark = pytest.mark.rounded

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    jlsvi,
    jlsvi.envs,
    jlsvi.features,
    jlsvi.precision,
    jlsvi.randnla,
    jlsvi.results,
    jlsvi.theory,
]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each `jlsvi` command, without any `pip install` or `srun` before it."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    found = re.findall(r"\bjlsvi ((?:sweep|plot|check|list)\b.*)", lines)
    return [shlex.join(shlex.split(line, comments=True)) for line in found]


def skip_without_gymnax(example):
    if "gymnax" in example:
        require_gymnax()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
@pytest.mark.compiles
def test_examples_run(page, command):
    source = "\n".join(blocks(page, "python"))
    skip_without_gymnax(source)
    Path("example.py").write_text(source, encoding="utf-8")
    assert "jlsvi" in runpy.run_path("example.py")


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if commands(p)], ids=lambda p: p.name)
@pytest.mark.compiles
def test_commands_run(page, command):
    """As written, but with fewer seeds and episodes: the last of a repeated option counts."""
    Path("experiment.toml").write_text("".join(blocks(page, "toml")), encoding="utf-8")
    for line in sorted(commands(page), key=lambda line: "gymnax" in line):
        skip_without_gymnax(line)
        sizes = "" if line.startswith("plot") else " --seeds 2 --episodes 10"
        status, table, remarks = command(line + sizes)
        assert status == 0, f"jlsvi {line}: {remarks}"
        assert "2 seeds" in table or line.startswith("check")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in *MODULES, jlsvi.plot:
        assert all(hasattr(module, name) for name in module.__all__)
        assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_function_and_class_has_an_example(module):
    members = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, x in members.items() if callable(x) and ">>>" not in x.__doc__] == []


@pytest.mark.slow
def test_the_readmes_first_command_learns(command):
    (line,) = commands(PAGES[0])
    assert command(line)[0] == 0
    regret = jlsvi.load("results/river-swim").cumulative_regret
    assert regret.sizes["seed"] == 256
    assert regret.isel(episode=-1).mean() < 200


@pytest.mark.slow
def test_own_bonus_script(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_bonus.py", "300"])
    results = runpy.run_path(str(ROOT / "scripts/own_bonus.py"))["results"]
    assert (results.cumulative_regret.isel(episode=-1).mean("seed") < 300).all()
