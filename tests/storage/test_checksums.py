"""All of a saved result is under a checksum, and other programs may still work on the file."""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from chains import ar1, posterior_of

from langevin_ppl import InputError, load, save
from langevin_ppl.diagnostics.adapter import import_arviz
from langevin_ppl.storage.draw_files import read_draws
from langevin_ppl.tables.options import ReadOptions

OLD_FIT = Path(__file__).parents[1] / "regression" / "fit_format_1.nc"


@pytest.fixture
def saved(tmp_path):
    draws = ar1(0, (4, 500, 2))
    posterior = posterior_of(
        {"a/b": draws, "c": ar1(0, (4, 500), 1)},
        sample_stats={"lp": -np.sqrt(1 + draws[..., 0] ** 2), "diverging": draws[..., 0] > 9},
        settings={"seed": 123456},
        positions=np.where(draws > 2, -np.nan, draws),
    )
    save(posterior, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def diagnosed(path):
    return read_draws([path], None, ReadOptions())


def test_any_changed_digit_in_the_record_of_a_fit_is_refused(tmp_path):
    path = tmp_path / "fit.nc"
    save(load(OLD_FIT), path)
    assert str(load(path)) == str(load(OLD_FIT))
    with h5py.File(path) as file:
        record = file.attrs["langevin_ppl_record"].encode()
    whole = path.read_bytes()
    digits = [whole.index(record) + found.start() for found in re.finditer(rb"[2-9]", record)]
    for place in np.random.default_rng(0).choice(digits, 4, replace=False):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError, match=r"fit\.nc.* damaged"):
            load(path)


@pytest.mark.parametrize(
    ("place", "attribute", "value"),
    [
        ("/", "langevin_ppl_kind", "Diagnosis"),
        ("/", "langevin_ppl_version", "0"),
        ("/", "langevin_ppl_draws_crc32", "00000000"),
        ("/", "langevin_ppl_checksums", '{"/": "00000000"}'),
        ("/", "langevin_ppl_checksums", "{"),
        ("posterior/a.b", "site", '"c"'),
        ("posterior/c", "deterministic", 1),
        ("sample_stats/lp", "scale_factor", 2.0),
    ],
)
@pytest.mark.parametrize("read", [load, diagnosed])
def test_a_changed_attribute_is_damage(saved, read, place, attribute, value):
    with h5py.File(saved, "r+") as file:
        file[place].attrs[attribute] = value
    with pytest.raises(InputError, match="damaged"):
        read(saved)


@pytest.mark.parametrize("group", ["langevin_ppl", "sample_stats"])
def test_a_rewritten_array_is_damage(saved, group):
    with h5py.File(saved, "r+") as file:
        array = next(x for x in file[group].values() if x.dtype == float)
        array[...] = array[...] + 1
    with pytest.raises(InputError, match=f"damaged.*{group}"):
        load(saved)


def test_draws_that_another_program_changed_are_judged_anew(saved):
    assert load(saved).diagnosis.ok
    with h5py.File(saved, "r+") as file:
        file["posterior/c"][0] += 5
    with pytest.raises(InputError, match="not as save"):
        load(saved)
    assert not diagnosed(saved).ok


@pytest.mark.filterwarnings("ignore")
def test_arviz_may_add_a_group_or_cut_the_draws(saved, tmp_path):
    data = import_arviz().from_netcdf(shutil.copy(saved, tmp_path / "copy.nc"))
    data.to_netcdf(tmp_path / "more.nc", engine="h5netcdf")
    extra = xr.Dataset({"y": ("row", [1.0, 2.0])})
    extra.to_netcdf(tmp_path / "more.nc", "a", group="observed_data", engine="h5netcdf")
    assert load(tmp_path / "more.nc").settings == {"seed": 123456}
    data.isel(draw=slice(100)).to_netcdf(tmp_path / "cut.nc", engine="h5netcdf")
    assert diagnosed(tmp_path / "cut.nc").samples["c"].shape == (4, 100)


def test_a_pinned_file_with_checksums_still_loads():
    path = Path(__file__).with_name("format_1_checksums.nc")
    with h5py.File(path) as file:
        assert "langevin_ppl_checksums" in file.attrs
    np.testing.assert_array_equal(load(path).samples["x"], np.arange(8.0).reshape(2, 4))
