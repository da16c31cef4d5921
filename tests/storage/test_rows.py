"""A file that holds rows of data is private, says so, and can be saved without them."""

import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from langevin_ppl import InputError, compare_models, load, save, write_report
from langevin_ppl.cli import app

HERE = Path(__file__).parent
NEW = pd.DataFrame({"x": [1.0, -0.5, 0.0], "f": list("pqp"), "g": list("afa")})


@pytest.fixture(scope="module")
def mixed():
    return load(HERE / "0.2.0" / "mixed.nc")


@pytest.fixture(scope="module")
def bare(mixed, tmp_path_factory):
    save(mixed, path := tmp_path_factory.mktemp("bare") / "bare.nc", rows=False)
    return path


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
@pytest.mark.parametrize("source", ["0.2.0/mixed.nc", "../svm/fit_format_1.nc"])
def test_a_file_with_rows_is_never_public(source, before, after, tmp_path):
    path = tmp_path / "fit.nc"
    if before:
        path.touch()
        path.chmod(before)
    save(load(HERE / source), path)
    assert stat.S_IMODE(path.stat().st_mode) == after


def test_a_file_without_rows_has_no_cell_and_the_usual_mode(mixed, bare, tmp_path):
    save(mixed, tmp_path / "whole.nc")
    cells = [np.float64(x).tobytes() for x in (*mixed._observations.y, *mixed._source.table()["x"])]
    whole, content = (tmp_path / "whole.nc").read_bytes(), bare.read_bytes()
    assert all(cell in whole for cell in cells) and not any(cell in content for cell in cells)
    (tmp_path / "usual").touch()
    assert bare.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_without_rows_new_ones_get_the_same_answers(mixed, bare, tmp_path):
    save(load(bare), tmp_path / "again.nc")
    fit = pickle.loads(pickle.dumps(load(tmp_path / "again.nc")))
    for ask in (
        lambda x: x.summary(),
        lambda x: x.group_effects(),
        lambda x: x.predict(NEW),
        lambda x: pd.DataFrame(x.predict_draws(NEW)[0]),
        lambda x: x.effects("x", data=NEW),
        lambda x: x.effects("f", data=NEW[:1]),
    ):
        pd.testing.assert_frame_equal(ask(fit), ask(mixed))
    assert fit.model_checks == mixed.model_checks and fit.num_observations == 120
    assert "120 observations, whose rows were not saved" in str(fit)
    assert "x|g" in fit.to_arviz()["posterior"]
    write_report(fit, tmp_path / "report.html")
    assert "Coefficients" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.predict(),
        lambda fit: fit.predict_draws(),
        lambda fit: fit.effects("x"),
        lambda fit: fit.r_squared(),
        lambda fit: fit.to_arviz(log_likelihood=True),
        lambda fit: compare_models({"a": fit, "b": fit}),
    ],
)
def test_what_needs_the_rows_says_so(bare, ask):
    with pytest.raises(InputError, match="saved without"):
        ask(load(bare))


def test_an_svm_is_not_passed_off_as_free_of_rows(tmp_path):
    with pytest.raises(InputError, match="support vectors are rows"):
        save(load(HERE / "../svm/fit_format_1.nc"), tmp_path / "svm.nc", rows=False)


def test_the_command_says_what_it_saved(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "fit.nc"
    table = pd.DataFrame({"x": [*rng.normal(size=59), 98765], "y": rng.normal(size=60)})
    words = ["regress", "-", "y ~ x", "--save", str(path)]
    run = CliRunner().invoke(app, words, input=table.to_csv(index=False))
    assert "holds every fitted row" in run.stderr and "--no-rows" in run.stderr
    run = CliRunner().invoke(app, [*words, "--no-rows"], input=table.to_csv(index=False))
    assert "holds no rows" in run.stderr and "98765" in run.stdout
    assert b"98765" not in path.read_bytes() and not load(path).model_checks.ok
