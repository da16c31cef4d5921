import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from caps import files_capped_at
from chains import ar1, posterior_of

from langevin_ppl import Bias, InputError, Problem, diagnose, load, save
from langevin_ppl.diagnostics.adapter import import_arviz
from langevin_ppl.records import pack, unpack

pytestmark = pytest.mark.filterwarnings("error")
AWKWARD_NAMES = ["scope/x", "scope.x", "chain", "draw", "beta_dim_0", "größe", " ", ".", "a\0b", ""]


@pytest.fixture(scope="module")
def posterior():
    draws = ar1(0.5, (2, 200, 3))
    table = pd.DataFrame({"mean_error": [0.2, np.nan], "sd_error": [np.inf, 0.1]}, index=["a", "b"])
    return posterior_of(
        {"beta": draws.astype(np.float32), "count": np.round(draws[..., 0]).astype(int)},
        diagnosis_options={
            "bias": Bias("large", "Too wide.", 0.2, np.nan, table, 7),
            "problems": [Problem("large_bias", ("beta",), "Too wide.", "")],
        },
        sample_stats={"lp": draws[..., 0], "diverging": draws[..., 0] > 3},
        settings={"sampler": "ula", "seed": 2**70, "step_size": [0.1, 0.2], "checkpoint": None},
        positions=draws,
        gradients=-draws,
    )


@pytest.fixture
def saved(posterior, tmp_path):
    save(posterior, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_posterior_comes_back_as_it_was(posterior, saved):
    loaded = load(saved)
    for field in ("samples", "sample_stats"):
        assert list(getattr(loaded, field)) == list(getattr(posterior, field))
        for name, values in getattr(posterior, field).items():
            np.testing.assert_array_equal(getattr(loaded, field)[name], values, strict=True)
    np.testing.assert_array_equal(loaded.gradients, posterior.gradients)
    assert loaded.settings == posterior.settings
    assert str(loaded) == str(posterior)
    assert loaded.diagnosis.problems == posterior.diagnosis.problems
    assert loaded.diagnosis.findings == posterior.diagnosis.findings
    pd.testing.assert_frame_equal(loaded.summary(), posterior.summary())
    pd.testing.assert_frame_equal(loaded.diagnosis.bias.table, posterior.diagnosis.bias.table)
    save(loaded, saved)
    assert str(load(saved)) == str(posterior)


@pytest.mark.filterwarnings("ignore")
def test_arviz_opens_the_file(posterior, saved):
    az = import_arviz()
    ess = az.ess(az.from_netcdf(saved))["beta"]
    np.testing.assert_allclose(ess, posterior.summary("beta")["ess_bulk"], rtol=1e-6)


def test_awkward_names_and_shapes_survive(tmp_path):
    samples = {name: ar1(0, (2, 30), seed) for seed, name in enumerate(AWKWARD_NAMES)}
    samples.update(beta=ar1(0, (2, 30, 2)), empty=np.zeros((2, 30, 0)), flag=ar1(0, (2, 30)) > 0)
    save(diagnose(samples), tmp_path / "a.nc")
    loaded = load(tmp_path / "a.nc").samples
    assert list(loaded) == list(samples)
    for name, values in samples.items():
        np.testing.assert_array_equal(loaded[name], values, strict=True)


def test_a_file_of_format_1_still_loads():
    loaded = load(Path(__file__).with_name("format_1.nc"))
    np.testing.assert_array_equal(loaded.samples["x"], np.arange(8.0).reshape(2, 4))
    assert loaded.settings == {"sampler": "ula", "seed": 3}
    assert not loaded.diagnosis.ok
    found = [(x.code, str(x), x.from_draws) for x in loaded.diagnosis.findings]
    assert found == [("unknown", text, True) for text in loaded.diagnosis.problems]


def test_records_hold_what_json_cannot():
    record = {
        "$type": (1, [np.inf, None], {2: "two"}),
        "scalar": np.array(1.5),
        "words": np.array([["a", "bc"]]),
    }
    packed, arrays = pack(record)
    np.testing.assert_equal(unpack(json.loads(json.dumps(packed, allow_nan=False)), arrays), record)
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["site", None])
    frame = pd.DataFrame({"n": [1, 2], "word": ["x", "y"], "yes": [True, False]}, index=index)
    pd.testing.assert_frame_equal(unpack(*pack(frame)), frame)


@pytest.mark.parametrize("share", [0.0001, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_explained(saved, share):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="truncated"):
        load(saved)


def test_a_changed_byte_in_the_draws_is_noticed(posterior, saved):
    content = bytearray(saved.read_bytes())
    content[content.index(posterior.samples["beta"][0, 5].tobytes())] ^= 1
    saved.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load(saved)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("langevin_ppl_format", 99, "newer langevin-ppl"),
        ("langevin_ppl_kind", "os.path", "Upgrade"),
        ("langevin_ppl_record", "{}", "damaged"),
        ("langevin_ppl_record", '{"$type": "pickle"}', "damaged"),
    ],
)
def test_an_unknown_file_is_refused(saved, attribute, value, message):
    with h5py.File(saved, "r+") as file:
        file.attrs[attribute] = value
    with pytest.raises(InputError, match=message):
        load(saved)


def test_other_files_are_explained(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load(tmp_path / "absent.nc")
    for content in (b"", pickle.dumps({"x": 1})):
        (tmp_path / "a.nc").write_bytes(content)
        with pytest.raises(InputError, match="not a NetCDF"):
            load(tmp_path / "a.nc")
    xr.Dataset({"x": ("i", [1.0])}).to_netcdf(tmp_path / "b.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="from_netcdf"):
        load(tmp_path / "b.nc")


def test_a_failed_save_keeps_the_old_file(posterior, saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match="cannot be saved"):
        save({"x": 1}, saved)
    with files_capped_at(5000), pytest.raises(OSError, match=r"fit\.nc.*File too large"):
        save(posterior, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
