import io
import tarfile
import zipfile

import pytest

from lcabench.benchmark.data import built_in
from lcabench.benchmark.data.tracks import BUILT_IN


@pytest.fixture(autouse=True)
def no_real_downloads(monkeypatch):
    for name in BUILT_IN:
        monkeypatch.setattr(built_in.source(name), "archive", None)


@pytest.fixture
def pack(tmp_path):
    """Writes {name: content} as a folder, or as the kind of archive that the name's ending asks for."""

    def write(name, files):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for member, content in files.items():
                    archive.writestr(member, content)
        elif ".tar" in path.suffixes:
            with tarfile.open(path, "w:" + path.suffix[1:].replace("tar", "")) as archive:
                for member, content in files.items():
                    entry = tarfile.TarInfo(member)
                    entry.size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
        else:
            for member, content in files.items():
                (path / member).parent.mkdir(parents=True, exist_ok=True)
                (path / member).write_bytes(content)
        return path

    return write
