import tempfile

import pytest

from tests.support import fmus


@pytest.fixture(params=[2, 3], ids="fmi{}".format)
def version(request):
    return request.param


@pytest.fixture
def file(tmp_path, version):
    return fmus.write(tmp_path / "tank.fmu", fmus.members(version))


@pytest.fixture
def fmi3(tmp_path):
    return fmus.write(tmp_path / "tank.fmu", fmus.members(3))


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Lists the folders that FMUs are unpacked in, by this process and by those that it starts."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: sorted(folder.glob("stalwart-fmu-*"))
