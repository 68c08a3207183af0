"""An exemption lets one assertion fail in one way, and nothing else."""

import json
import runpy

import pytest

import exemptions

# Stands for a release's tests. Each function is given what today's code does.
OLD_TESTS = """\
import pytest

def refusal(call):
    with pytest.raises(ValueError, match="too big"):
        call()

def message(error, code):
    assert "too big" in str(error)
    assert code == 3
"""


def throw(error):
    raise error


@pytest.fixture
def exempt(tmp_path, monkeypatch, request):
    """Applies a list of one entry, and returns the old tests' functions and `unused`."""

    def apply(kind, line, **keys):
        entry = {"kind": kind, "at": f"old.py:{line}", "tests": [request.node.name]}
        entry |= {"reason": "Sizes are no longer limited."} | keys
        lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
        (tmp_path / "list.toml").write_text("\n".join(["[[exemption]]", *lines]))
        (tmp_path / "old.py").write_text(OLD_TESTS)
        monkeypatch.setenv(exemptions.LIST_VARIABLE, str(tmp_path / "list.toml"))
        monkeypatch.setenv(exemptions.USED_VARIABLE, str(tmp_path / "used"))
        listed = exemptions.load(tmp_path / "list.toml")
        exemptions.apply(listed, tmp_path)
        old = runpy.run_path(str(tmp_path / "old.py"))
        return old, lambda: exemptions.unused(listed, tmp_path / "used")

    return apply


def test_a_lifted_refusal_may_succeed_but_not_fail_in_another_way(exempt):
    old, unused = exempt("lifted refusal", 4, match="too big")
    with pytest.raises(KeyError):
        old["refusal"](lambda: throw(KeyError("too big")))
    with pytest.raises(AssertionError):
        old["refusal"](lambda: throw(ValueError("too large")))
    old["refusal"](lambda: throw(ValueError("too big")))
    assert len(unused()) == 1
    old["refusal"](lambda: None)
    assert unused() == []


def test_a_reworded_refusal_must_still_be_raised_with_its_type(exempt):
    old, unused = exempt("wording", 4, match="too big")
    with pytest.raises(KeyError):
        old["refusal"](lambda: throw(KeyError("too large")))
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        old["refusal"](lambda: None)
    assert len(unused()) == 1
    old["refusal"](lambda: throw(ValueError("too large")))
    assert unused() == []


def test_the_assertions_after_an_exempt_one_still_count(exempt):
    old, unused = exempt("wording", 8)
    old["message"]("too big", 3)
    assert len(unused()) == 1
    old["message"]("too large", 3)
    assert unused() == []
    with pytest.raises(AssertionError):
        old["message"]("too large", 4)


@pytest.mark.parametrize("keys", [{"match": "other"}, {"match": "too big", "tests": ["other"]}])
def test_an_exemption_does_not_cover_other_tests_or_patterns(exempt, keys):
    old, _ = exempt("lifted refusal", 4, **keys)
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        old["refusal"](lambda: None)


@pytest.mark.parametrize(
    ("kind", "line", "keys", "words"),
    [
        ("flaky", 8, {}, "the kind must be"),
        ("wording", 8, {"reason": " "}, "the reason is empty"),
        ("wording", 8, {"tests": []}, "a list of names"),
        ("wording", 8, {"skip": True}, "the keys are"),
        ("wording", 5, {}, "no assertion"),
        ("wording", 9, {}, "no assertion"),
        ("state bytes", 4, {}, "no assertion"),
        ("catalogue", 8, {}, "no assertion"),
    ],
)
def test_a_wrong_entry_is_refused(exempt, kind, line, keys, words):
    with pytest.raises(ValueError, match=words):
        exempt(kind, line, **keys)
