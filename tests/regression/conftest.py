from pathlib import Path

import pandas as pd
import pytest

from langevin_ppl import regress


@pytest.fixture(scope="session")
def penguins_path():
    return Path(__file__).parents[2] / "models" / "data" / "penguins.csv"


@pytest.fixture
def penguins(penguins_path):
    return pd.read_csv(penguins_path)


@pytest.fixture(scope="session")
def fit(penguins_path):
    return regress("body_mass_g ~ flipper_length_mm + species + sex", penguins_path)
