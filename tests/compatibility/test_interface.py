"""Every release's flags, variables, metrics and header paths are still there."""

import pytest

from interface import flag_facts, metric_facts, todays_facts
from releases import for_each_release

HELP = """\
Positionals:
  X REQUIRED                  The input

Options:
  -o,--output FILE (Env:OUT)  Where to save it, unless --json is given
  --json (Env:JSON)           Print JSON
  --level TEXT:{info,warn}=info
                              How much to log
"""
METRICS = """\
# TYPE exposer_scrapes_total counter
exposer_request_latencies{quantile="0.5"} 7
# TYPE calls_total counter
calls_total{code="OK",method="Get"} 0
"""


@pytest.fixture(scope="module")
def today():
    return todays_facts()


@for_each_release
def test_nothing_is_lost(release, today):
    promised = release.interface.read_text().splitlines()
    subjects = {fact.split()[0] for fact in promised}
    assert subjects >= {"warpfold:", "warpfold", "warpfold-server:", "metric:", "installed:"}
    lost = [fact for fact in promised if fact not in today]
    assert not lost, "no longer true:\n" + "\n".join(lost)


def test_each_part_of_a_flag_is_a_fact():
    assert list(flag_facts("tool", HELP)) == [
        "tool: argument 1 is X",
        "tool: -o takes a value",
        "tool: --output takes a value",
        "tool: --output is also $OUT",
        "tool: --json is a switch",
        "tool: --json is also $JSON",
        "tool: --level takes a value",
        "tool: --level can be info",
        "tool: --level can be warn",
    ]


def test_each_part_of_a_metric_is_a_fact():
    assert list(metric_facts(METRICS)) == [
        "metric: calls_total is a counter",
        'metric: calls_total has code="OK"',
        'metric: calls_total has method="Get"',
    ]
