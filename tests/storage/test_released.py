"""What a release saved opens whole, and says what it said then."""

import json

import numpy as np
import pytest
from storage.pinned_results import FOLDER, shown

from langevin_ppl import load, save

PINNED = sorted(FOLDER.glob("*.*.*/*.nc"))


@pytest.mark.parametrize("path", PINNED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_result_says_the_same_also_when_saved_again(path, tmp_path):
    words, tables = json.loads(path.with_name("shown.json").read_text("utf-8"))[path.stem]
    save(opened := load(path), tmp_path / "again.nc")
    for words_now, tables_now in map(shown, (opened, load(tmp_path / "again.nc"))):
        assert words_now == words
        for name, table in tables.items():
            np.testing.assert_allclose(tables_now[name], table, rtol=1e-5, err_msg=name)
