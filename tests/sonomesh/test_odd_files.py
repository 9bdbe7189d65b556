"""Files and disks that are odd get one sentence, and nothing is lost."""

import errno
import os

import pytest

import sonomesh
from protocol.errors import InputError
from protocol.files import replace_text
from protocol.site import config


@pytest.mark.parametrize("prefix", ["", "0x"])
def test_an_integer_of_thousands_of_digits_is_named(tmp_path, prefix):
    (path := tmp_path / "scene.toml").write_text(f"seed = {prefix}{'9' * 5000}")
    with pytest.raises(InputError, match="too many digits"):
        sonomesh.simulate(path)


def test_a_sound_under_an_unknown_user_is_named(tmp_path):
    (path := tmp_path / "scene.toml").write_text(
        '[[sources]]\nat = [1, 1, 1]\nsound = "~nouser/a.wav"'
    )
    with pytest.raises(InputError, match="~nouser"):
        sonomesh.simulate(path)


def test_a_full_disk_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "site.toml").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"site\.toml \(No space") as raised, config.writing(path):
        replace_text(path, "new")
    assert "owner" not in str(raised.value)
    assert path.read_text() == "old"
