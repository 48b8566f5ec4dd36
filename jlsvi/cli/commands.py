"""The commands and their options. Heavy libraries are imported only by the command that runs."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jlsvi
from jlsvi.cli import experiment, process, report, values

app = typer.Typer(
    help="Exact, fast LSVI-UCB and its relatives for linear MDPs.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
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
    words: Annotated[list[str], Argument(metavar="ENV|FILE.toml")],
    agent: Agents = None,
    seeds: Annotated[str | None, _count("N", "A count, or a list: 3,5,8.  [default: 32]")] = None,
    episodes: Annotated[str | None, _count("K", "Episodes in each run.  [default: 1000]")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save here, or resume what is saved here.")
    ] = None,
    log_every: Annotated[str | None, _count("N", "Keep one point for N episodes.")] = None,
    regret: Annotated[bool | None, Option(help="Compute exact regret.  [default: on]")] = None,
    shared: Shared = None,
    fresh_env: Annotated[
        bool, Option("--fresh-env", help="Draw a new environment for each seed.")
    ] = False,
    batch_size: Annotated[int | None, _count("N", "Runs in a batch.  [default: automatic]")] = None,
    progress: Annotated[bool | None, Option(help="Show a bar.  [default: on a terminal]")] = None,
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
    names, arguments = _split(words, shared=shared, fresh_env=fresh_env or None)
    settings, folder = _settings(
        names, agent, seeds=_seeds(seeds), episodes=episodes, log_every=log_every, regret=regret
    )
    process.use_cache(cache)
    process.join(distributed, coordinator, processes, process_id)
    built = experiment.build(settings, arguments, folder)
    for line in built.notes:
        report.note(line)
    ds = jlsvi.sweep(
        built.agents, built.envs, **built.options, out=out, progress=progress, batch_size=batch_size
    )
    if process.is_first():
        _present(ds, out)


@app.command()
def plot(
    folder: Annotated[Path, Argument(metavar="DIR")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Save here instead.")] = None,
    format: Annotated[str, Option(metavar="NAME", help="png, pdf or svg.")] = "png",
    metric: Metric = None,
    baseline: Baseline = None,
    confidence: Annotated[float, Option(metavar="P", help="The level of the intervals.")] = 0.95,
) -> None:
    """Print the table and draw the figures of a saved sweep."""
    from jlsvi.results import METRICS

    format = values.spelled("format", format, jlsvi.plot.FORMATS)
    metric = metric and values.spelled("metric", metric, METRICS)
    _present(jlsvi.load(folder), out or folder, format, metric, baseline, confidence)


@app.command("list")
def list_names() -> None:
    """List the environments and agents, with their arguments."""
    report.names()


def _present(
    ds: Any,
    out: Path | None,
    format: str = "png",
    metric: str | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> None:
    from jlsvi import results

    table = results.summary(ds, metric, baseline=baseline, confidence=confidence)
    saved = "Nothing was saved; add --out DIR to keep the data and draw the figures."
    if out is not None:
        # Before printing, since a closed pipe ends the command.
        figures = jlsvi.plot.save_figures(ds, out, format, metric=metric, confidence=confidence)
        results.write_csv(table, out / "summary.csv")
        saved = f"Saved in {out}: summary.csv, {', '.join(path.name for path in figures)}"
    report.summary(ds, table, confidence)
    report.note(saved)
    if not table.runs.any():
        report.error("every run failed")
        raise typer.Exit(1)


def _split(words: list[str], **switches: bool | None) -> tuple[list[str], dict[str, Any]]:
    """The names among `words`, and the values of each `--option`."""
    names: list[str] = []
    arguments: dict[str, Any] = {name: on for name, on in switches.items() if on is not None}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            names += [word] if "." in word else filter(None, word.split(","))
            continue
        name, equals, value = word.lstrip("-").partition("=")
        value = value if equals else next(remaining, "")
        if not value or value.startswith("--"):
            raise ValueError(f"--{name} is not a switch; give it a value, or see --help")
        if name in arguments:
            raise ValueError(f"--{name} is given twice; list its values with commas, as in 1,2")
        arguments[name] = value.removesuffix(",").split(",")
    return names, arguments


def _settings(names: list[str], agents: list[str] | None, **given: Any) -> tuple[dict, Path]:
    """What the command asks for, in the form of an experiment file, and that file's folder."""
    given = {name: value for name, value in given.items() if value is not None}
    if agents:
        given["agent"] = [name for word in agents for name in word.split(",") if name]
    if not names:
        raise ValueError("name an environment, such as river-swim; see jlsvi list")
    if not any(name.lower().endswith(".toml") for name in names):
        return {"env": names} | given, Path()
    if len(names) > 1:
        raise ValueError(f"give one experiment file and no environment, not {', '.join(names)}")
    return experiment.read(Path(names[0])) | given, Path(names[0]).parent


def _seeds(text: str | None) -> str | list[str] | None:
    if text is None or "," not in text:
        return text
    seeds = text.removesuffix(",").split(",")
    if any(len(seed) > 1 and seed.startswith("0") for seed in seeds):
        raise ValueError(f"--seeds {text} reads as a list of seeds; write a count without commas")
    return seeds
