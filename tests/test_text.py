"""A name can neither steer a terminal nor forge a line, wherever it is shown."""

import io
import logging
import os
import re
import unicodedata
import warnings

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from chains import ar1, told
from typer.testing import CliRunner

import langevin_ppl as lp
from langevin_ppl.cli import app
from langevin_ppl.svm import check_kkt
from langevin_ppl.tables import write_csv
from langevin_ppl.text import escaped

NAME, SHOWN_NAME = "x\nVerdict: FORGED", r"x\nVerdict: FORGED"
LEVEL, SHOWN_LEVEL = "b\x1b[2J\u202e\x9b\u2028z", r"b\x1b[2J\u202e\x9b\u2028z"
BOTH, SHOWN_BOTH = NAME + LEVEL, SHOWN_NAME + SHOWN_LEVEL


def assert_inert(text, *expected):
    text = str(text)
    assert all(line.isprintable() for line in text.split("\n")), text
    assert "x\nVerdict" not in text
    assert all(part in text for part in expected), text


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    x[0] = np.nan
    return pd.DataFrame({"y": noise, NAME: x, "g": ["a\nVerdict: FORGED", LEVEL] * 30})


def test_every_steering_character_is_spelt_out_and_writing_is_not():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    for character in map(chr, range(0x10000)):
        if (
            unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
            or unicodedata.bidirectional(character) in reordering
        ):
            assert escaped(character).encode("ascii").decode("unicode_escape") == character
    writing = "größe 体重 שלום می\u200cخواهم 👩\u200d🔬 C:\\data"
    assert escaped(writing) == writing


@pytest.mark.slow
def test_a_regression(table, caplog, tmp_path):
    with caplog.at_level(logging.WARNING), pytest.warns(lp.LangevinWarning) as caught:
        fit = lp.regress("y ~ .", table, priors={f"`{NAME}`": "Normal(9, 0.1)"})
    assert_inert(caplog.text, SHOWN_NAME)
    assert_inert(caught[0].message)
    lp.save(fit, tmp_path / "fit.nc")
    for result in (fit, fit.posterior, fit.comparison, lp.load(tmp_path / "fit.nc")):
        assert_inert(result, SHOWN_NAME, SHOWN_LEVEL)
        assert_inert(result._repr_html_())
        assert not re.search(r"^\s*Verdict: FORGED", str(result), re.M)
    priors = str(fit).partition("Priors:\n")[2].partition("\n\n")[0].split("\n")
    assert len(priors) == len(fit.priors)
    assert any(LEVEL in term for term in fit.terms)


def test_a_failed_verdict_and_its_report(tmp_path):
    diagnosis = lp.diagnose({BOTH: ar1(0, (4, 200)) + np.arange(4)[:, None]})
    assert_inert(diagnosis, SHOWN_BOTH)
    assert_inert(diagnosis.problems[0], SHOWN_BOTH)
    lp.write_report(diagnosis, tmp_path / "report.html")
    assert_inert((tmp_path / "report.html").read_text("utf-8"), SHOWN_BOTH)


def test_a_sentence_from_an_old_file():
    diagnosis = lp.diagnose({"x": ar1(0, (4, 200))})
    old = lp.Diagnosis(**vars(diagnosis) | {"findings": [told(BOTH)], "notes": [BOTH]})
    assert_inert(old, f"  - {SHOWN_BOTH}", f"Note: {SHOWN_BOTH}")


def test_sites_in_results_and_warnings():
    def model():
        numpyro.sample(BOTH, dist.Exponential(1.0))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lp.LangevinWarning)
        results = [lp.sample_posterior(model, num_samples=20), lp.fit_map(model)]
    messages = [each.message for each in caught if each.category is lp.LangevinWarning]
    assert len(messages) == 2
    for shown in (*results, *messages):
        assert_inert(shown, SHOWN_BOTH)
    assert "trusted:\n- " in str(messages[0])


def test_errors(table):
    assert str(lp.InputError(BOTH)) == str(lp.LangevinWarning(BOTH)) == SHOWN_BOTH
    with pytest.raises(lp.InputError) as refusal:
        lp.regress("y ~ .", table, missing="raise")
    assert_inert(refusal.value, SHOWN_NAME)


def test_a_kkt_report():
    x = cp.Variable(name=BOTH)
    assert_inert(check_kkt(cp.Problem(cp.Minimize(x**2), [x >= 1])), SHOWN_BOTH)


def test_the_commands(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    table.rename(columns={NAME: "x", "g": BOTH}).to_parquet("t.parquet")
    table.assign(g=[NAME, LEVEL] * 30).to_parquet("levels.parquet")
    (tmp_path / "m.py").write_text("def model(g): raise ValueError(g)")
    for words in (
        ["svm", "t.parquet", "--target", BOTH],
        ["optimize", "m.py", "--data", "levels.parquet"],
    ):
        assert_inert(CliRunner().invoke(app, words).output, SHOWN_NAME, SHOWN_LEVEL)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_csv_is_escaped_on_a_terminal_and_true_elsewhere(monkeypatch):
    table = pd.DataFrame({NAME: [LEVEL], "kind": pd.Categorical([NAME])})
    screen, device = os.openpty()
    with open(device, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        write_csv(table, None)
        shown = b""
        while shown.count(b"\n") < 2:
            shown += os.read(screen, 1000)
    os.close(screen)
    assert shown.decode().splitlines() == [f"{SHOWN_NAME},kind", f"{SHOWN_LEVEL},{SHOWN_NAME}"]
    write_csv(table, pipe := io.StringIO())
    assert pd.read_csv(io.StringIO(pipe.getvalue())).to_dict() == table.to_dict()
