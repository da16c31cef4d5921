import pytest
from typer.testing import CliRunner

from langevin_ppl.cli import app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in this process, from a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *words, **options: CliRunner().invoke(
        app, [str(word) for word in words], catch_exceptions=False, **options
    )
