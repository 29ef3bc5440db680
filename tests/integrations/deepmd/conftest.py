import pytest

from tests.integrations.deepmd import water


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the system "one" of a single frame."""
    monkeypatch.chdir(tmp_path)
    water.write_system(tmp_path / "one", 1, 3, virial=True)
    return tmp_path
