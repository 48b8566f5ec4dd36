"""The commands and their options. Heavy libraries are imported only by the command that runs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option

import jlsvi
from jlsvi.cli import experiment, outputs, process, report, values, words

app = typer.Typer(
    help="Exact, fast LSVI-UCB and its relatives for linear MDPs.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda name: name.lower().replace("_", "-"),
    },
)
# The arguments of agents and environments are read from their signatures, so none is listed here.
_ANY_ARGUMENT = {"ignore_unknown_options": True}

Agents = Annotated[
    list[str] | None,
    Option("--agent", metavar="NAME[,NAME]", help="From `jlsvi list`.  [default: lsvi-ucb]"),
]
Shared = Annotated[
    bool | None,
    Option("--shared/--no-shared", help="Pool the data of all steps.  [default: on for gymnax]"),
]
FreshEnv = Annotated[bool, Option("--fresh-env", help="Draw a new environment for each seed.")]
Progress = Annotated[bool | None, Option(help="Show a bar.  [default: on a terminal]")]
Cache = Annotated[bool, Option(help="Keep compiled programs between commands.")]
Metric = Annotated[
    str | None,
    Option(metavar="NAME", help="The table's score: regret, return or final-return."),
]
Baseline = Annotated[
    str | None,
    Option(metavar="LABEL", help="The agent to take differences from.  [default: the first]"),
]


def _count(metavar: str, about: str) -> Any:
    return Option(metavar=metavar, help=about)


@app.callback(invoke_without_command=True)
def _start(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command(context_settings=_ANY_ARGUMENT)
def sweep(
    context: typer.Context,
    given: Annotated[list[str], Argument(metavar="ENV|FILE.toml")],
    agent: Agents = None,
    seeds: Annotated[str | None, _count("N", "A count, or a list: 3,5,8.  [default: 32]")] = None,
    episodes: Annotated[str | None, _count("K", "Episodes in each run.  [default: 1000]")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save here, or resume what is saved here.")
    ] = None,
    log_every: Annotated[str | None, _count("N", "Keep one point for N episodes.")] = None,
    regret: Annotated[bool | None, Option(help="Compute exact regret.  [default: on]")] = None,
    shared: Shared = None,
    fresh_env: FreshEnv = False,
    batch_size: Annotated[int | None, _count("N", "Runs in a batch.  [default: automatic]")] = None,
    progress: Progress = None,
    cache: Cache = True,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other tasks of a SLURM, MPI or TPU job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Or join by hand, at process 0's address,")
    ] = None,
    processes: Annotated[int | None, _count("N", "as one of N processes,")] = None,
    process_id: Annotated[int | None, _count("I", "with this number, from 0.")] = None,
) -> None:
    """Run agents over many seeds, then print a table and draw figures.

    ENV is a name from `jlsvi list`, gymnasium:ID, gymnax:ID or an .npz file.

    Each argument of an agent or an environment is an option too, such as --beta 0.3, --ridge 1,
    --horizon 20, --size 10 or --env-seed 1. Commas give several values: --beta 0.1,0.3,1.

    \b
    jlsvi sweep river-swim --seeds 256 --episodes 3000 --out results/river-swim
    jlsvi sweep experiment.toml --out results/experiment
    """
    names, arguments = words.split(given, shared=shared, fresh_env=fresh_env or None)
    sizes = {"seeds": words.seeds(seeds), "episodes": episodes, "log_every": log_every}
    settings, folder = words.settings(names, agent, **sizes, regret=regret)
    process.use_cache(cache)
    process.join(distributed, coordinator, processes, process_id)
    built = experiment.build(settings, arguments, folder, _options_of(context))
    for line in built.notes:
        report.note(line)
    running: dict[str, Any] = {"out": out, "progress": progress, "batch_size": batch_size}
    with _running():
        if built.tuning:
            ds = _tuned(built, running)
        else:
            ds = jlsvi.sweep(built.agents, built.envs, **built.options, **running)
    if process.is_first():
        _present(ds, out and out.expanduser())


@app.command()
def plot(
    folder: Annotated[Path, Argument(metavar="DIR")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Save here instead.")] = None,
    format: Annotated[str, Option(metavar="NAME", help="png, pdf or svg.")] = "png",
    metric: Metric = None,
    baseline: Baseline = None,
    confidence: Annotated[float, Option(metavar="P", help="The level of the intervals.")] = 0.95,
    width: Annotated[
        str | None, Option(metavar="W", help="Size figures for a paper: column, page or inches.")
    ] = None,
    math: Annotated[bool, Option("--math", help="Typeset $...$ in labels as mathematics.")] = False,
) -> None:
    """Print the table and draw the figures of a saved sweep."""
    from jlsvi.results.tables import METRICS

    format = values.spelled("format", format, jlsvi.plot.FORMATS)
    metric = metric and values.spelled("metric", metric, METRICS)
    ds, folder = jlsvi.load(folder, partial=True), folder.expanduser()
    folder = folder.parent if folder.is_file() else folder
    out = out.expanduser() if out else folder
    if out.resolve() != folder.resolve() or not outputs.holds_runs(folder):
        outputs.require_own(out)
    with jlsvi.plot.style(width and values.width(width), math=math):
        _present(ds, out, format, metric, baseline, confidence, math)


@app.command(context_settings=_ANY_ARGUMENT)
def check(
    context: typer.Context,
    given: Annotated[list[str], Argument(metavar="ENV")],
    agent: Annotated[
        str | None, Option(metavar="NAME", help="An LSVI agent.  [default: the theorem's]")
    ] = None,
    seeds: Annotated[str, _count("N", "A count, or a list: 3,5,8.")] = "16",
    episodes: Annotated[str, _count("K", "Episodes in each run.")] = "200",
    out: Annotated[Path | None, Option(metavar="DIR", help="Save the figure here.")] = None,
    c: Annotated[
        float | None, Option("--c", metavar="C", help="The theorem's constant.  [default: 1]")
    ] = None,
    p: Annotated[
        float | None, Option("--p", metavar="P", help="The chance that its bounds may fail.")
    ] = None,
    shared: Shared = None,
    fresh_env: FreshEnv = False,
    progress: Progress = None,
    cache: Cache = True,
) -> None:
    """Watch each step of the regret proof hold or break on real runs.

    The agent has the theorem's settings, unless --agent or an agent's argument, such as --beta or
    --ridge, asks for another. ENV and its arguments are as for `jlsvi sweep`.

    \b
    jlsvi check linear --out results/check
    jlsvi check river-swim --beta 0.3
    """
    names, arguments = words.split(given, shared=shared, fresh_env=fresh_env or None)
    sizes = {"seeds": words.seeds(seeds), "episodes": episodes}
    settings, folder = words.settings(names, [agent] if agent else None, **sizes)
    if out := out and out.expanduser():
        outputs.require_own(out)
    process.use_cache(cache)
    built = experiment.build(settings, arguments, folder, _options_of(context))
    if built.tuning:
        raise ValueError("check does not tune; leave tune out of the file")
    if len(built.agents) > 1 or len(built.envs) > 1 or built.options["grid"]:
        raise ValueError("check takes one environment, one agent and one value of each argument")
    [(label, learner)], [(where, env)] = built.agents.items(), built.envs.items()
    options = {name: built.options[name] for name in sizes}
    chance: dict[str, Any] = {} if p is None else {"p": p}
    if "agent" not in settings and label == experiment.DEFAULTS["agent"]:
        label, learner = "the theorem's agent", None
        if c is not None:
            example = env if hasattr(env, "spec") else env(jax.random.key(0))
            label = f"{label} at c={c:g}"
            learner = jlsvi.theory.agent(example, options["episodes"], c=c, **chance)
    elif c is not None:
        raise ValueError("--c sets the theorem's agent; leave out --agent and its arguments")
    with _running():
        proof = jlsvi.theory.check(env, learner, **options, **chance, progress=progress)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        proof.draw().savefig(out / "check.png", dpi=120)
    report.table(f"{where}: {label}", proof.columns, proof.rows, left=2)
    report.names_in_papers()
    print(*proof.notes, sep="\n")
    report.note(f"Saved in {out}: check.png" if out else "Add --out DIR to draw the figure.")


@app.command("list")
def list_names() -> None:
    """List the environments and agents, with their arguments."""
    report.names()


def _options_of(context: typer.Context) -> list[str]:
    return [name for x in context.command.params for name in x.opts if name.startswith("--")]


@contextlib.contextmanager
def _running() -> Iterator[None]:
    """Says where a sweep runs, and what it has saved if interrupted, which Typer would drop."""
    report.note(f"Devices: {process.devices_in_words()}.")
    try:
        yield
    except KeyboardInterrupt as stop:
        report.note(str(stop) or "stopped")
        raise


def _tuned(built: experiment.Experiment, running: dict[str, Any]) -> Any:
    """Tunes, reports the choice, and gives the runs of the chosen agents on other seeds."""
    options = built.options | running
    tuning = jlsvi.tune(built.agents, built.envs, **options | (built.tuning or {}))
    if process.is_first():
        if out := running["out"]:
            jlsvi.results.write_csv(tuning.table, out.expanduser() / "tuning.csv")
        report.choices(tuning)
    return tuning.evaluate(options["seeds"], episodes=options["episodes"])


def _present(
    ds: Any,
    out: Path | None,
    format: str = "png",
    metric: str | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
    math: bool = False,
) -> None:
    tables = outputs.tables_of(ds, metric, baseline, confidence)
    saved = "Nothing was saved; add --out DIR to keep the data and draw the figures."
    if out is not None:
        # Before printing, since a closed pipe ends the command.
        options: dict[str, Any] = {"metric": metric, "baseline": baseline, "confidence": confidence}
        figures = jlsvi.plot.save_figures(ds, out, format, **options)
        paths = outputs.save_tables(tables, out, math) + figures
        saved = f"Saved in {out}: {', '.join(path.name for path in paths)}"
    report.results(ds, tables, confidence)
    report.note(saved)
    if not tables["summary"].runs.any():
        report.error("every run failed")
        raise typer.Exit(1)
