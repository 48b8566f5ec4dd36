"""The `jlsvi` command, called in this process."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import fail, synthetic

import jlsvi
from jlsvi.cli import catalog, process
from jlsvi.cli.process import use_cache


@pytest.fixture
def sweep(monkeypatch):
    """Stands in for `jlsvi.sweep`."""
    stand_in = mock.Mock(return_value=synthetic(agent=["a"], env=["x"]))
    monkeypatch.setattr(jlsvi, "sweep", stand_in)
    return stand_in


def after_devices(remarks):
    return re.sub(r"\ADevices: .*\n", "", remarks)


def python(tmp_path, *arguments, **variables):
    """Runs a real process, with its cache in `tmp_path`."""
    inherited = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    return subprocess.run(
        [sys.executable, *arguments],
        env=inherited | {"XDG_CACHE_HOME": str(tmp_path)} | variables,
        cwd=Path(jlsvi.__file__).parents[1],
        capture_output=True,
        text=True,
    )


@pytest.mark.compiles
def test_a_sweep_is_saved_printed_and_drawn_again(command):
    line = "sweep river-swim --horizon 8 --seeds 3 --episodes 20 --beta 0.1,1 --out results/river"
    status, table, remarks = command(line)
    assert (status, after_devices(remarks).count("\n")) == (0, 1)
    env = jlsvi.envs.river_swim(horizon=8)
    expected = jlsvi.sweep(jlsvi.lsvi_ucb(), env, episodes=20, seeds=3, grid={"beta": [0.1, 1]})
    xr.testing.assert_equal(jlsvi.load("results/river").squeeze(drop=True), expected)
    means = expected.cumulative_regret[..., -1].mean("seed").values
    np.testing.assert_allclose(pd.read_csv("results/river/summary.csv")["mean"], means)
    assert f"lsvi-ucb, beta=1    {means[1]:#.4g}" in table
    assert "river-swim horizon=8: cumulative regret, 20 episodes, 3 seeds" in table
    assert Path("results/river/regret.png").read_bytes().startswith(b"\x89PNG")
    assert command("plot results/river --out paper --format PDF")[:2] == (0, table)
    assert Path("paper/regret.pdf").read_bytes().startswith(b"%PDF")
    assert "holds river" in command("plot results/river/result.nc --out results")[2]


@pytest.mark.compiles
def test_a_file_whose_name_is_not_utf_8_is_swept_and_saved(command):
    np.savez("caf\udce9.npz", transitions=np.ones((1, 2, 1)), rewards=[[0.5, 1]], horizon=2)
    status, table, _ = command("sweep caf\udce9.npz --seeds 2 --episodes 5 --out saved")
    assert status == 0
    assert jlsvi.load("saved").env.item() == r"caf\udce9"
    assert r"caf\udce9: cumulative regret" in table


@pytest.mark.compiles
def test_check_prints_and_draws_the_proof(command):
    status, table, _ = command("check river-swim --horizon 3 --seeds 2 --episodes 5 --out proof")
    assert status == 0
    assert {*jlsvi.theory.STATEMENTS, "0/2"} <= set(table.split())
    assert "Every assumption of the proof holds." in table
    assert re.search(r"optimism +optimism \(UCB\) +Lemma B.5", table)
    assert Path("proof/check.png").read_bytes().startswith(b"\x89PNG")


def test_check_takes_the_theorems_agent_unless_told_otherwise(command, monkeypatch):
    check = mock.Mock(return_value=mock.Mock(columns=["claim"], rows=[["[x]"]], notes=[]))
    monkeypatch.setattr(jlsvi.theory, "check", check)
    for line in ("--horizon 4", "--beta 0.5", "--agent lsvi-ucb", "--c 2 --p 0.2 --episodes 9"):
        assert "[x]" in command(f"check river-swim {line}")[1]
    default, small, named, doubled = (call.args[1] for call in check.call_args_list)
    assert default is None
    assert float(small.exploration.beta) == 0.5
    assert jax.tree.structure(named) == jax.tree.structure(jlsvi.lsvi_ucb())
    theorem = jlsvi.theory.agent(jlsvi.envs.river_swim(), 9, p=0.2)
    assert float(doubled.exploration.beta) == pytest.approx(2 * float(theorem.exploration.beta))


@pytest.mark.parametrize(
    ("fault", "status"),
    [(KeyboardInterrupt("why"), 130), (OSError(28, "why"), 1), (RuntimeError("why\nmore"), 1)],
)
def test_a_sweep_that_stops_says_why_in_one_line(command, sweep, fault, status):
    sweep.side_effect = fault
    code, _, remarks = command("sweep river-swim")
    assert (code, after_devices(remarks).count("\n")) == (status, 1)
    assert "why" in remarks


def test_options_reach_the_agents_the_environments_and_the_sweep(command, sweep):
    status, _, remarks = command(
        "sweep --size 3,4 deep-sea river-swim --agent lsvi-ucb,action_bonus --num-states=3 "
        "--ridge 1,2 --beta 0.5 --shared --seeds 4,9 --episodes 1e2 --log_every 10 --no-regret"
    )
    assert status == 0
    assert "Nothing was saved" in remarks
    assert not os.listdir()
    (agents, envs), options = sweep.call_args
    assert list(agents) == ["lsvi-ucb beta=0.5 shared=True", "action-bonus beta=0.5 shared=True"]
    assert all(agent.shared and float(agent.exploration.beta) == 0.5 for agent in agents.values())
    assert [env.spec.num_states for env in envs.values()] == [3, 4, 3]
    wanted = {"seeds": [4, 9], "episodes": 100, "log_every": 10, "regret": False, "out": None}
    assert (wanted | {"grid": {"ridge": [1.0, 2.0]}}).items() <= options.items()


def test_options_replace_those_of_an_experiment_file(command, sweep):
    Path("e.toml").write_text('env = "river-swim"\nseeds = 9\nepisodes = 7\ngrid.beta = [1, 2]')
    assert command("sweep e.toml --seeds 2 --beta 3,4")[0] == 0
    options = sweep.call_args.kwargs
    assert (options["seeds"], options["episodes"], options["grid"]) == (2, 7, {"beta": [3, 4]})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("swep river-swim", "Did you mean 'sweep'"),
        ("sweep", "Missing argument"),
        ("sweep --beta 1", "name an environment"),
        ("sweep rivr-swim", "did you mean 'river-swim'"),
        ("sweep gym:Taxi-v4", "unknown library 'gym'"),
        ("sweep gymnasium:CartPole-v1", "choose from FrozenLake-v1"),
        ("sweep gymnasium:FrozenLake-v1 --map-name 5x5", "cannot use these arguments"),
        ("sweep river-swim --coordinator 127.0.0.1:1 --processes 2 --process-id 2", "0 to 1"),
        ("sweep river-swim --agent ucb", "unknown agent 'ucb'"),
        ("sweep river-swim --bta 1", "did you mean '--beta'"),
        ("sweep river-swim --sedes 1", "did you mean '--seeds'"),
        ("sweep river-swim --beta", "give it a value"),
        ("sweep river-swim --beta 1 --beta 2", "given twice"),
        ("sweep river-swim --beta -1", "beta is -1, but must be zero or more"),
        ("sweep river-swim --ridge 1,0", "ridge is 0, but must be positive"),
        ("sweep river-swim --horizon 2.5", "horizon must be a whole number"),
        ("sweep river-swim --seeds 0", "seeds must be an integer of at least 1"),
        ("sweep river-swim --seeds 1,000", "without commas"),
        ("sweep river-swim --seeds 1e12", "at most"),
        ("sweep river-swim --batch-size x", "--batch-size"),
        ("sweep river-swim --fresh-env", "--fresh-env suits nothing"),
        ("sweep river-swim --processes 2", "give all of"),
        ("sweep river-swim a.toml", "one experiment file"),
        ("sweep missing.toml", "missing.toml: No such file"),
        ("sweep missing.npz", "missing.npz: No such file"),
        ("sweep pickled.npz", "pickled"),
        ("check river-swim --beta 1,2", "one value of each argument"),
        ("check river-swim --beta 1 --c 2", "--c sets the theorem's agent"),
        ("check river-swim --out .", "holds pickled.npz"),
        ("plot nowhere", "nowhere holds no sweep"),
        ("plot . --format gif", "choose from png, pdf, svg"),
    ],
)
def test_bad_input_gets_one_line_before_any_run_is_compiled(command, compilations, line, message):
    np.savez("pickled.npz", transitions=np.array([{}]))
    jlsvi.envs.river_swim(), jlsvi.lsvi_ucb(1.0, 1.0), compilations.clear()
    status, output, remarks = command(line)
    remarks = after_devices(remarks)
    assert status in (1, 2)
    assert remarks.startswith("jlsvi: error: ")
    assert message in remarks
    assert (output, remarks.count("\n"), compilations) == ("", 1, [])


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    status, _, remarks = command("sweep gymnax:CartPole-v1")
    assert status == 2
    assert "pip install 'jlsvi[gymnax]'" in remarks


def test_failed_runs_are_reported(command, sweep):
    fail(sweep.return_value, seed=[1, 2, 3])
    status, table, _ = command("sweep river-swim")
    assert (status, table.split()[-1]) == (0, "3")
    fail(sweep.return_value, agent="a")
    status, _, remarks = command("sweep river-swim")
    assert status == 1
    assert "every run failed" in remarks


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_table_keeps_labels_as_text_and_figures_whole(command, sweep, monkeypatch, is_terminal):
    long = "a label that goes on " * 4 + "and on"
    sweep.return_value = synthetic(agent=["[bold]a[/b] :smile:", "\x1b[2J", long], env=["[red]"])
    sweep.return_value["cumulative_regret"] *= 1e5
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    table = command("sweep river-swim")[1]
    assert "[red]: difference from [bold]a[/b] :smile:" in table
    assert "\x1b" not in table
    row = jlsvi.summary(sweep.return_value).iloc[2]
    assert f"{row['mean']:,.0f}  {row.low:,.0f} to {row.high:,.0f}  {row.iqm:,.0f}" in table
    assert max(map(len, table.splitlines())) <= 80 if is_terminal else long in table


def test_list_names_everything_within_80_columns(command):
    status, output, _ = command("list")
    assert status == 0
    assert {*catalog.BUNDLED, *jlsvi.agents.NAMED, "--num-states=6"} <= set(output.split())
    assert max(map(len, output.splitlines())) <= 80


def test_output_survives_an_ascii_locale(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert command("list")[0] == 0
    assert b"lsvi-ucb" in sys.stdout.buffer.getvalue()


def test_several_hosts_join_and_only_the_first_reports(command, sweep, monkeypatch):
    assert command("sweep river-swim --distributed")[1]
    jax.distributed.initialize.assert_called_once_with()
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    line = "sweep river-swim --out r --coordinator 127.0.0.1:1 --processes 2 --process-id 1"
    assert command(line) == (0, "", "")
    assert jax.distributed.initialize.call_args.args == ("127.0.0.1:1", 2, 1)
    assert not os.listdir()


@pytest.mark.parametrize(("enabled", "folder"), [(True, None), (True, "chosen"), (False, None)])
def test_the_cache_respects_the_users_choice(monkeypatch, tmp_path, enabled, folder):
    config = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": folder}
    stand_in = mock.Mock(config=mock.Mock(values=config, update=config.__setitem__))
    monkeypatch.setattr(process, "jax", stand_in)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    use_cache(enabled)
    is_ours = enabled and folder is None
    assert config["jax_enable_compilation_cache"] == enabled
    assert config["jax_compilation_cache_dir"] == (str(tmp_path / "jlsvi") if is_ours else folder)
    assert (tmp_path / "jlsvi").exists() == is_ours


@pytest.mark.slow
def test_a_real_process_fills_the_cache_and_exits_with_the_status(tmp_path):
    done = python(tmp_path, "-m", "jlsvi", "sweep", "river-swim", "--ridge", "1,-1")
    assert done.returncode == 2
    assert "ridge is -1" in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path / "jlsvi")


@pytest.mark.slow
def test_a_truncated_entry_of_the_cache_is_replaced(tmp_path):
    line = ["-m", "jlsvi", "sweep", "river-swim", "--horizon=2", "--seeds=2", "--episodes=2"]
    first = python(tmp_path, *line)
    entries = sorted((tmp_path / "jlsvi").iterdir(), key=os.path.getsize)
    sizes = {entry: os.path.getsize(entry) // 2 for entry in entries[-2:]} | {entries[0]: 0}
    for entry, size in sizes.items():
        os.truncate(entry, size)
    second = python(tmp_path, *line)
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, first.stderr)
    assert all(os.path.getsize(entry) > size for entry, size in sizes.items())


@pytest.mark.slow
def test_sigterm_ends_a_process_that_has_joined_others_but_not_begun_to_play(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    program = (
        "import signal, sys, jlsvi, jlsvi.cli\n"
        "jlsvi.sweep = lambda *args, **options: signal.raise_signal(signal.SIGTERM)\n"
        "jlsvi.cli.main(sys.argv[1:])"
    )
    line = f"sweep river-swim --coordinator {address} --processes 1 --process-id 0"
    done = python(tmp_path, "-c", program, *line.split(), JAX_COORDINATOR_BIND_ADDRESS=address)
    assert done.returncode == -signal.SIGTERM


@pytest.mark.parametrize("line", ["sweep river-swim", "check river-swim"])
def test_the_devices_are_named_before_any_run(command, sweep, monkeypatch, line):
    sweep.side_effect = RuntimeError("stop")
    monkeypatch.setattr(jax, "devices", lambda: [mock.Mock(device_kind="NVIDIA H100")] * 8)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert command(line)[2] == "Devices: 8 x NVIDIA H100, in 2 processes.\njlsvi: error: stop\n"


@pytest.mark.parametrize(
    ("is_present", "backend", "platforms", "is_said"),
    [(True, "cpu", None, True), (False, "cpu", None, False), (True, "gpu", None, False),
     (True, "cpu", "cpu", False)],
)  # fmt: skip
def test_a_gpu_that_jax_cannot_use_is_pointed_out(
    monkeypatch, tmp_path, is_present, backend, platforms, is_said
):
    (tmp_path / ("nvidia3" if is_present else "nvidiactl")).touch()
    files = {name.replace("/dev", str(tmp_path)): x for name, x in process.GPU_FILES.items()}
    monkeypatch.setattr(process, "GPU_FILES", files)
    stand_in = mock.Mock(wraps=jax, config=mock.Mock(values={"jax_platforms": platforms}))
    stand_in.default_backend.return_value = backend
    monkeypatch.setattr(process, "jax", stand_in)
    assert ("JAX cannot use it; pip install 'jlsvi[cuda]'" in process.devices_in_words()) == is_said


def test_the_table_names_only_the_keys_that_an_agent_has(command, sweep):
    agents = ["a", "caf\udce9\x1b"]
    sweep.return_value = synthetic(unused={agents[1]: ["beta"]}, agent=agents, beta=[1.0, 2.0])
    lines = command("sweep river-swim")[1].splitlines()
    labels = [line.split("  ")[0] for line in lines if line.startswith(("a,", "caf"))]
    assert labels == ["a, beta=1", "a, beta=2", r"caf\udce9\x1b", r"caf\udce9\x1b (against beta=1)"]


def test_default_in_a_list_is_each_agents_own(command, sweep):
    command("sweep wide-tree --agent ucrl-vtr,lsvi-ucb --ridge default,0.5")
    ridges = [agent.ridge and float(agent.ridge) for agent in sweep.call_args.args[0].values()]
    assert ridges == [1.0, 0.5, None, 0.5]


def test_a_count_of_seeds_with_a_thousands_comma_is_refused(command, sweep):
    status, _, remarks = command("sweep river-swim --seeds 1,500")
    assert status == 2
    assert "write a count without commas" in remarks


def test_plot_overwrites_nothing_beside_a_copied_result(command):
    Path("paper").mkdir()
    result = Path(__file__).parent / "data/sweep-format-1/result.nc"
    Path("paper/result.nc").write_bytes(result.read_bytes())
    for name in "summary.csv", "notes.tex":
        Path("paper", name).write_text("mine")
    assert command("plot paper/result.nc")[0] == 2
    assert Path("paper/summary.csv").read_text() == "mine"


@pytest.mark.parametrize("switch", ["--stationary", "--stationary true"])
def test_stationary_is_a_switch(switch, command):
    line = f"sweep {switch} river-swim --discount 0.5 --seeds 2 --episodes 3 --horizon 2"
    status, table, _ = command(line)
    assert (status, "stationary=true" in table.lower()) == (0, True)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ('[[env]]\nname = "river-swim"\nepisodes = 60', "belongs at the top"),
        ('[[env]]\nname = "river-swim"\nlabel = "$\\beta$"', "single quotes"),
    ],
)
def test_slips_in_a_file_get_their_cure(text, cure, command, tmp_path):
    (tmp_path / "slip.toml").write_text(text)
    assert cure in command("sweep slip.toml")[2]


def test_an_option_of_another_agent_names_it(command):
    assert "it is for epsilon-greedy" in command("sweep river-swim --epsilon 0.1")[2]
