"""Files and disks that are odd get one sentence, and nothing is lost."""

import errno
import os

import pytest

import sonomesh
from protocol.errors import InputError
from protocol.files import replace_text
from protocol.site import saving


@pytest.mark.parametrize("side", ["9" * 5000, "0x" + "9" * 5000, "9" * 400], ids=len)
def test_an_integer_of_very_many_digits_is_named(tmp_path, side):
    (path := tmp_path / "scene.toml").write_text(f"room = [{side}, 1, 1]")
    with pytest.raises(InputError, match="too many digits"):
        sonomesh.simulate(path)


@pytest.mark.parametrize("rest", ["/a.wav", "\\u0000/a.wav", "a" * 5000], ids=len)
def test_a_sound_under_an_unknown_user_is_named(tmp_path, rest):
    (path := tmp_path / "scene.toml").write_text(
        f'[[sources]]\nat = [1, 1, 1]\nsound = "~nouser{rest}"'
    )
    with pytest.raises(InputError, match="~nouser"):
        sonomesh.simulate(path)


def test_a_full_disk_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "site.toml").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"site\.toml \(No space") as raised, saving.writing(path):
        replace_text(path, "new")
    assert "owner" not in str(raised.value)
    assert path.read_text() == "old"
