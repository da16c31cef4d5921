import io
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from chains import told
from typer.testing import CliRunner

from langevin_ppl import InputError, load, regress, save, write_report
from langevin_ppl.cli import app
from langevin_ppl.diagnostics.adapter import import_arviz, loo
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.results.criticism import check_statistics, criticise

# Written by version 0.1.0. Every later release must open it: never write it again.
VERSION_1 = Path(__file__).parent / "fit_format_1.nc"


def test_predictions_are_those_of_least_squares(fit, penguins):
    new = penguins.dropna().iloc[::-10]
    ours = fit.predict(new, interval=0.8)
    frame = smf.ols(fit.formula, penguins).fit().get_prediction(new).summary_frame(alpha=0.2)
    assert list(ours.index) == list(new.index)
    theirs = frame.drop(columns="mean_se").to_numpy()
    # Four Monte Carlo errors of a 10% quantile, at an ESS of 1,000.
    slack = 4 * 1.7 / 1000**0.5 * frame[["mean_se"]].to_numpy()
    assert (np.abs(ours.to_numpy()[:, :3] - theirs[:, :3]) < slack).all()
    assert (np.abs(ours.to_numpy()[:, 3:5] - theirs[:, 3:]) < 4 * 1.7 / 1000**0.5 * 296).all()


def test_the_density_is_a_density_with_the_stated_interval(fit):
    grid = np.linspace(1000, 7000, 3001)
    row = {"flipper_length_mm": 200, "species": "Adelie", "sex": "male", "body_mass_g": grid}
    table = fit.predict(pd.DataFrame(row))
    inside = (table["predictive_lower"] < grid) & (grid < table["predictive_upper"])
    assert 2 * table["density"].sum() == pytest.approx(1)
    assert 2 * table["density"][inside].sum() == pytest.approx(0.9, abs=0.005)


def test_blank_cells_keep_their_rows_in_any_blocks(fit, penguins, monkeypatch):
    penguins.loc[0, "body_mass_g"] = np.nan
    whole = fit.predict(penguins)
    assert whole["mean"].isna().tolist() == penguins["sex"].isna().tolist()
    assert whole.loc[0].isna().tolist() == [False] * 5 + [True] * 2
    np.testing.assert_allclose(fit.predict().iloc[1:], whole.dropna())
    monkeypatch.setattr("langevin_ppl.regression.formula.design._BLOCK_CELLS", 200)
    pd.testing.assert_frame_equal(fit.predict(penguins), whole)
    blank = fit.predict(io.StringIO("flipper_length_mm,species,sex\n,,\n190,Gentoo,male\n"))
    assert blank["mean"].isna().tolist() == [True, False]
    assert "density" not in blank


def test_fitted_rows_that_do_not_line_up_get_a_note(fit, caplog):
    assert list(fit.predict().index) == list(range(333))
    assert "do not line up" in caplog.text
    for index, is_noted in [(range(333), False), (range(1, 334), True)]:
        caplog.clear()
        columns = dict(fit._source.table().set_axis(index).items())
        source = Source.of(fit._design.formula, columns, np.ones(333, bool), 0, None)
        replace(fit, _source=source, num_dropped=0).predict()
        assert ("do not line up" in caplog.text) == is_noted


def test_bad_rows_to_predict(fit, penguins):
    with pytest.raises(InputError, match="no column 'sex'"):
        fit.predict(penguins.drop(columns="sex"))
    with pytest.raises(InputError, match="interval=90"):
        fit.predict(penguins, interval=90)
    penguins.loc[5, "species"] = "Emperor"
    with pytest.raises(InputError, match="'Emperor' in the row with index 5"):
        fit.predict(penguins)


def test_arviz_compares_fits(fit, penguins):
    worse = regress("body_mass_g ~ year + island + sex", penguins)
    data = {"good": fit, "worse": worse}
    data = {name: each.to_arviz(log_likelihood=True) for name, each in data.items()}
    assert list(import_arviz().compare(data).index) == ["good", "worse"]
    assert list(data["good"].posterior.data_vars) == [*fit.terms, "sigma"]
    assert data["good"].observed_data["body_mass_g"][0] == 3750
    assert not hasattr(fit.to_arviz(), "log_likelihood")
    ols = smf.ols(fit.formula, penguins).fit()
    assert loo(data["good"])["elpd"].sum() == pytest.approx(ols.llf - 6, abs=1.5)


def test_the_checks_pass_a_right_model_and_notice_an_outlier(fit):
    rng, mixture, data = np.random.default_rng(0), fit._mixture(), fit._observations
    right = replace(data, y=criticise(mixture, data, rng).replicates[:, 0].copy())
    assert criticise(mixture, right, rng).residuals.std() == pytest.approx(1, abs=0.2)
    right.y[0] = 9000
    wrong = criticise(mixture, right, rng)
    assert wrong.residuals[0] > 5
    assert check_statistics(wrong).loc["largest", "higher"] == 0


def test_saving_and_pickling_lose_nothing(fit, penguins, tmp_path):
    save(fit, tmp_path / "fit.nc")
    for again in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(again) == str(fit)
        pd.testing.assert_frame_equal(again.predict(penguins), fit.predict(penguins))
    assert "sex[T.male]" in import_arviz().from_netcdf(tmp_path / "fit.nc").posterior


def test_a_loaded_formula_cannot_run_code(fit, tmp_path):
    save(fit, path := tmp_path / "fit.nc")
    with h5netcdf.File(path, "a") as file:
        record = json.loads(file.attrs["langevin_ppl_record"])
        record["regression"]["formula"] += f" + scale(open({str(tmp_path / 'marker')!r}, 'w'))"
        file.attrs["langevin_ppl_record"] = json.dumps(record)
        del file.attrs["langevin_ppl_checksums"]  # They are no obstacle to a forger.
    with pytest.raises(InputError, match="not allowed"):
        load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_fit_of_format_version_1_still_predicts(penguins):
    old = load(VERSION_1)
    new = penguins.dropna().iloc[[0, 150, 300]]
    assert (old.family, old.num_observations) == ("student_t", 42)
    np.testing.assert_allclose(
        old.predict(new)["mean"], [8.209580967, 8.5812197968, 8.248713746], rtol=1e-8
    )
    assert "Priors:" in str(old)


@pytest.mark.slow
def test_from_a_file_to_a_report_and_predictions_in_a_new_process(fit, penguins, tmp_path):
    table = penguins.rename(columns={"sex": "<b>sex</b>"}).assign(note="=1+1", region="NA")
    table.to_csv(data := tmp_path / "penguins.csv", sep=";", decimal=",")
    formula = "body_mass_g ~ poly(flipper_length_mm, 1) + species + `<b>sex</b>`"
    report, saved = tmp_path / "out.html", tmp_path / "fit.nc"
    options = ["--prior", "species=Normal(0, scale=2000)", "--report", report, "--save", saved]
    run = CliRunner().invoke(app, [*map(str, ["regress", data, formula, "--json", *options])])
    assert run.exit_code == 0, run.output
    record = json.loads(run.stdout)
    assert record["ok"] and record["priors"]["species[T.Gentoo]"] == "Normal(0, 2000)"
    assert record["summary"]["sigma"]["mle"] == pytest.approx(fit.summary().loc["sigma", "mle"])
    assert "Dropped 11 of 344" in run.stderr
    html = report.read_text(encoding="utf-8")
    for part in ("Findings", "Coefficients", "Model checks", "(LOO)", "MAP against"):
        assert part in html
    assert "<b>sex" not in html and "&lt;b&gt;sex" in html

    command = [sys.executable, "-m", "langevin_ppl", "predict", saved, "-"]
    run = subprocess.run(command, input=data.read_bytes(), capture_output=True, check=True)
    written = pd.read_csv(io.BytesIO(run.stdout), keep_default_na=False, na_values=[""])
    np.testing.assert_allclose(written["mean"], fit.predict(penguins)["mean"], rtol=0.005)
    assert written.loc[0, ["note", "region"]].tolist() == ["'=1+1", "NA"]


def test_exit_codes(fit, penguins_path, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)])

    misspelt = run("regress", penguins_path, "body_mass ~ year")
    assert misspelt.exit_code == 2 and "Did you mean 'body_mass_g'" in misspelt.stderr
    assert run("regress", penguins_path, "year ~ 1", "--prior", "wide").exit_code == 2
    assert run("predict", penguins_path, penguins_path).exit_code == 2

    posterior = fit.comparison.posterior
    stuck = replace(posterior.diagnosis, findings=[told("Stuck.")])
    posterior = replace(posterior, diagnosis=stuck)
    save(replace(fit, comparison=replace(fit.comparison, posterior=posterior)), tmp_path / "f.nc")
    doubted = run("predict", tmp_path / "f.nc", penguins_path, "-o", tmp_path / "new.csv")
    assert doubted.exit_code == 3 and "Stuck." in doubted.stderr
    assert len(pd.read_csv(tmp_path / "new.csv")) == 344
    assert (
        run(
            "predict", tmp_path / "f.nc", *[tmp_path / "new.csv", "-o"], tmp_path / "new.csv"
        ).exit_code
        == 2
    )


def test_a_loaded_fit_has_a_report(tmp_path):
    write_report(load(VERSION_1), tmp_path / "old.html")
    assert "Robust (Student-t) regression" in (tmp_path / "old.html").read_text(encoding="utf-8")
