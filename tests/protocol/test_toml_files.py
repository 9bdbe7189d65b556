from typing import Literal

import pytest
from pydantic import BaseModel, PositiveInt

from protocol.errors import InputError
from protocol.toml_files import read_toml


class Part(BaseModel):
    size: PositiveInt


class Settings(BaseModel):
    version: Literal[1]
    parts: list[Part] = []


def test_a_file_from_windows_is_read(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes("version = 1\r\n[[parts]]\r\nsize = 2\r\n".encode("utf-8-sig"))
    assert read_toml(path, Settings).parts == [Part(size=2)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b"\xff\xfe", "UTF-8"),
        (b"version = 1\nparts = = 2", "not valid TOML.*line 2"),
        (b"version = 2\nnew = true", "version 2.*upgrade"),
        (b"", "`version` is missing"),
        (b"version = 1\n[[parts]]\nsise = 2", r"`parts\[1\].sise` is not a known setting"),
        (b"version = 1\n[[parts]]\nsize = -2", r"`parts\[1\].size` is -2, .* greater than 0"),
    ],
)
def test_a_fault_is_one_line_that_names_the_file(tmp_path, content, cause):
    path = tmp_path / "settings.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        read_toml(path, Settings)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
