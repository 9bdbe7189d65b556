import os
import shlex
import stat
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.network import LAYOUT

from protocol.codec.encoding import PAPER_ENCODING
from protocol.errors import InputError, ProtocolError
from protocol.messages.control import Welcome, unpack_control
from protocol.messages.keys import TOKEN_PREFIX, Token, public_key, read_token
from protocol.site.config import load_fusion_key, load_site, token_file
from protocol.site.saving import LOCK_FILE, create_site

FOUR = replace(LAYOUT, names=LAYOUT.names[:4], microphones=LAYOUT.microphones[:4])


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != LOCK_FILE
    }


def test_a_site_reads_back_and_its_tokens_match(tmp_path):
    site = create_site(tmp_path, LAYOUT, "hub.local", 6000, budget=500)
    assert load_site(tmp_path) == load_site(tmp_path / "site.toml") == site
    np.testing.assert_array_equal(site.layout().microphones, LAYOUT.microphones)
    for node in site.nodes:
        token = read_token(token_file(tmp_path, node.name))
        assert (token.name, token.host, token.port) == (node.name, "hub.local", 6000)
        assert public_key(token.secret_key) == node.key
        assert token.fusion_key == public_key(load_fusion_key(tmp_path))
        assert token.secret_key not in repr(token) + (tmp_path / "site.toml").read_text()
        assert shlex.quote(token.to_line()) == token.to_line()


def test_secrets_are_private_whatever_the_umask(tmp_path):
    usual = os.umask(0)
    try:
        create_site(tmp_path, LAYOUT)
    finally:
        os.umask(usual)
    secrets = [path for path in contents(tmp_path) if path.name != "site.toml"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * 6


@pytest.mark.parametrize("removed", [[], ["site.toml"], ["site.toml", "fusion.key"]])
def test_nothing_is_overwritten(tmp_path, removed):
    create_site(tmp_path, LAYOUT)
    for name in removed:
        (tmp_path / name).unlink()
    before = contents(tmp_path)
    with pytest.raises(InputError, match="another folder"):
        create_site(tmp_path, LAYOUT)
    assert contents(tmp_path) == before


def test_replacing_keeps_the_keys_of_the_nodes_that_stay(tmp_path):
    first = create_site(tmp_path, LAYOUT, replace=True)
    with token_file(tmp_path, "mic1").open() as held:
        assert create_site(tmp_path, FOUR, replace=True).nodes == first.nodes[:4]
        assert os.fstat(held.fileno()).st_nlink == 1, "a running node's lock must stay in force"
    assert not token_file(tmp_path, "mic5").exists()
    last = create_site(tmp_path, LAYOUT, port=7000, replace=True)
    assert (last.fusion_key, last.nodes[:4]) == (first.fusion_key, first.nodes[:4])
    assert last.nodes[4].key != first.nodes[4].key
    for node in last.nodes:
        token = read_token(token_file(tmp_path, node.name))
        assert (token.port, public_key(token.secret_key)) == (7000, node.key)


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", ".hidden", "-x", "a\n", "", "é" * 40])
def test_a_name_that_is_no_safe_file_name_writes_nothing(tmp_path, name):
    with pytest.raises(InputError, match="cannot name"):
        create_site(tmp_path, replace(FOUR, names=(name, "b", "c", "d")))
    assert not list(tmp_path.iterdir())


def test_names_may_be_in_any_script(tmp_path):
    names = ("Küche 1", "खिड़की", "7", "Bob's [desk] 🎤")
    create_site(tmp_path, replace(FOUR, names=names))
    assert tuple(read_token(token_file(tmp_path, name)).name for name in names) == names


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        ("version = 1", "version = 5", "upgrade sonomesh"),
        ("height", "hieght", "`hieght` is not a known setting"),
        ('"mic2"', '"MIC1"', "own name"),
        ("3.7", "37", "mic2 .* outside the room"),
        ("3.7", "nan", "finite"),
        ('fusion_key = "', 'fusion_key = "x', "40 characters"),
        ("127.0.0.1", "127.0.0.1:5550", "with no port"),
    ],
)
def test_a_bad_edit_is_one_sentence(tmp_path, old, new, sentence):
    create_site(tmp_path, LAYOUT)
    path = tmp_path / "site.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"site.toml.*{sentence}"):
        load_site(path)


def test_two_nodes_cannot_share_a_key(tmp_path):
    first, second, *_ = create_site(tmp_path, LAYOUT).nodes
    path = tmp_path / "site.toml"
    path.write_text(path.read_text().replace(second.key, first.key))
    with pytest.raises(InputError, match="shares its key"):
        load_site(path)


def test_the_key_of_another_site_is_noticed(tmp_path):
    for name in "ab":
        create_site(tmp_path / name, LAYOUT)
    (tmp_path / "b/fusion.key").replace(tmp_path / "a/fusion.key")
    with pytest.raises(InputError, match="does not match"):
        load_fusion_key(tmp_path / "a")


def test_a_preset_file_lies_beside_the_site(tmp_path):
    create_site(tmp_path, LAYOUT, preset="mine.toml")
    assert load_site(tmp_path).preset == str(tmp_path / "mine.toml")


def test_a_cut_token_is_refused_without_being_shown(tmp_path):
    create_site(tmp_path, LAYOUT)
    line = token_file(tmp_path, "mic1").read_text().strip()
    for length in range(len(TOKEN_PREFIX), len(line)):
        with pytest.raises(InputError, match=r"^The token in X is cut off or damaged; [a-z ]+\.$"):
            Token.from_line(line[:length], "X")


def test_a_welcome_carries_an_own_matrix():
    encoding = PAPER_ENCODING.changed(matrix=np.eye(3, 1024))
    welcome = Welcome(encoding=encoding, epoch=3, fingerprint=0.5, sample=96_000)
    assert unpack_control(welcome.pack()) == welcome


@given(st.integers(0, 250), st.binary(min_size=1, max_size=4))
def test_a_damaged_control_message_raises_only_protocol_errors(at, rubbish):
    data = Welcome(encoding=PAPER_ENCODING, epoch=0, fingerprint=0.5, sample=96_000).pack()
    with suppress(ProtocolError):
        unpack_control(data[:at] + rubbish + data[at + len(rubbish) :])
