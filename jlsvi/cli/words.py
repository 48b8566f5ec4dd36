"""From the words of a command to the settings of an experiment."""

import re
from pathlib import Path
from typing import Any

from jlsvi.cli import catalog, experiment, values


def split(words: list[str], **switches: bool | None) -> tuple[list[str], dict[str, Any]]:
    """The names among the `words` that Typer has left, and the values of each `--option`."""
    names: list[str] = []
    arguments: dict[str, Any] = {name: on for name, on in switches.items() if on is not None}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("-"):
            names += [word] if "." in word else filter(None, word.split(","))
            continue
        name, equals, value = word.lstrip("-").partition("=")
        if not equals and catalog.is_switch(name) and not _starts_with_truth(remaining):
            value = "true"
        elif not equals:
            value = remaining.pop(0) if remaining else ""
        if not value or value.startswith("--"):
            raise ValueError(f"--{name} is not a switch; give it a value, or see --help")
        if name in arguments:
            raise ValueError(f"--{name} is given twice; list its values with commas, as in 1,2")
        arguments[name] = value.removesuffix(",").split(",")
    return names, arguments


def _starts_with_truth(words: list[str]) -> bool:
    return bool(words) and words[0].partition(",")[0].lower() in values.TRUTHS


def settings(names: list[str], agents: list[str] | None, **given: Any) -> tuple[dict, Path]:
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


def seeds(text: str | None) -> str | list[str] | None:
    """A count, or a list if there are commas."""
    if text is None or "," not in text:
        return text
    listed = text.removesuffix(",").split(",")
    is_padded = any(len(seed) > 1 and seed.startswith("0") for seed in listed)
    if is_padded or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"--seeds {text} reads as a list of seeds; write a count without commas, "
            "or end a list with one"
        )
    return listed
