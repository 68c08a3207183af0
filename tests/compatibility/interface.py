"""Lists the names that scripts, build files and dashboards rely on, one fact a line.

A later release may add lines to the list, but never lose one.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from programs import fetch, run
from releases import install_client, serve


def flag_facts(command: str, help_text: str) -> Iterator[str]:
    """From the text of `--help`, where two spaces part a flag from its description."""
    positionals = re.search(r"^Positionals:\n((?:.+\n)+)", help_text, re.MULTILINE)
    if positionals:
        for place, name in enumerate(re.findall(r"^  (\w+)", positionals[1], re.MULTILINE), 1):
            yield f"{command}: argument {place} is {name}"

    for names, usage in re.findall(r"^  (-\S+)((?: \S+)*)", help_text, re.MULTILINE):
        takes_value = re.match(r" (?!\(Env:|Needs:|Excludes:)", usage)
        for name in names.split(","):
            yield f"{command}: {name} {'takes a value' if takes_value else 'is a switch'}"
        long_name = names.split(",")[-1]
        for variable in re.findall(r"\(Env:(\w+)\)", usage):
            yield f"{command}: {long_name} is also ${variable}"
        for choices in re.findall(r"\{([\w,]+)\}", usage):
            for choice in choices.split(","):
                yield f"{command}: {long_name} can be {choice}"


def command_facts(*command: str) -> Iterator[str]:
    """The flags of a program, and of its subcommands."""
    help_text = run(*command, "--help")
    yield from flag_facts(" ".join(command), help_text)
    subcommands = help_text.partition("\nSubcommands:\n")[2]
    for subcommand in re.findall(r"^  (\w+)", subcommands, re.MULTILINE):
        yield from command_facts(*command, subcommand)


def metric_facts(page: str) -> Iterator[str]:
    """From the text of /metrics. Series that start with `exposer_` are prometheus-cpp's own."""
    for name, kind in re.findall(r"^# TYPE (?!exposer_)(\S+) (\S+)", page, re.MULTILINE):
        yield f"metric: {name} is a {kind}"
    for name, labels in re.findall(r"^(?!exposer_)(\w+)\{(.*)\} ", page, re.MULTILINE):
        for label in re.findall(r'\w+="[^"]*"', labels):
            yield f"metric: {name} has {label}"


def header_facts() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as prefix:
        install_client(Path(prefix))
        for path in Path(prefix, "include").rglob("*.*"):
            yield f"installed: {path.relative_to(prefix)}"


def todays_facts() -> set[str]:
    with serve() as server:
        metrics = fetch(server.metrics_url)
    return {
        *command_facts("warpfold-server"),
        *command_facts("warpfold"),
        *metric_facts(metrics),
        *header_facts(),
    }
