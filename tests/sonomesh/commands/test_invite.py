"""`invite` and `revoke`, and what they say of the site."""

import logging
import os
import pty
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import running
from typer.testing import CliRunner

from protocol.errors import InputError
from protocol.messages.keys import Token, public_key, read_token
from protocol.site.config import load_site, token_file
from protocol.site.edits import editing
from sonomesh.cli import app

SITE = Path("site")
SITE_FILE = SITE / "site.toml"
SPREAD = ["0.5,0.5,1", "6.5,0.7,2.5", "6,5.5,0.6", "0.8,5.2,2.2", "3,0.1,0.4"]


def run(line):
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def invite(line):
    assignment, command = run(f"invite {line}").split(" ", 1)
    assert command == "sonomesh node --device default\n"
    return Token.from_line(assignment.removeprefix("SONOMESH_TOKEN="), "the line")


@pytest.fixture(autouse=True)
def _empty_site(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    run("init --room 7x6x3")


def test_the_line_raises_the_ceiling_where_the_site_needs_it_and_says_so(caplog):
    with editing(SITE) as draft:
        draft.set(preset="paper")
    assert run("invite door").endswith(" sonomesh node --device default --ceiling 8200\n")
    assert "more speech" in caplog.text


def test_the_line_holds_the_node_s_token_and_a_move_keeps_it(caplog):
    token = invite("door")
    assert load_site(SITE).layout().unplaced == {"door"}
    assert invite("door --at 1,2,1") == invite("door --at 2,2,1") == invite("door") == token
    (node,) = load_site(SITE).nodes
    assert (node.position, node.key) == ((2, 2, 1), public_key(token.secret_key))
    assert read_token(token_file(SITE, "door")) == token
    assert stat.S_IMODE(token_file(SITE, "door").stat().st_mode) == 0o600
    assert token.secret_key not in caplog.text
    assert token.to_line() not in caplog.text


def test_a_revoked_name_gets_a_new_key():
    first = invite("door")
    run("revoke door")
    assert not load_site(SITE).nodes
    assert not token_file(SITE, "door").exists()
    assert invite("door").secret_key != first.secret_key


def test_a_node_that_was_deleted_by_hand_gets_a_new_key():
    empty, first = SITE_FILE.read_text(), invite("door")
    SITE_FILE.write_text(empty)
    assert invite("door").secret_key != first.secret_key


def test_a_node_moves_though_its_token_has_left(caplog):
    invite("door")
    token_file(SITE, "door").unlink()
    assert run("invite door --at 1,1,1") == ""
    assert load_site(SITE).nodes[0].position == (1, 1, 1)
    assert "revoke and invite it" in caplog.text


def test_a_damaged_token_holds_up_no_revocation():
    for name in "ab":
        invite(name)
        token_file(SITE, name).write_text("rubbish")
    run("revoke a")
    assert load_site(SITE).layout().names == ("b",)


def test_the_cure_for_loopback_readdresses_every_token(caplog):
    first = invite("a")
    assert "no other machine reaches" in caplog.text
    caplog.clear()
    assert invite("b --host hub.example").host == "hub.example"
    assert read_token(token_file(SITE, "a")) == first.model_copy(update={"host": "hub.example"})
    assert "restart the fusion center" in caplog.text
    assert "no other machine reaches" not in caplog.text


@pytest.mark.parametrize("revoked", "abc")
def test_comments_and_order_outlast_edits(revoked):
    for name in "abc":
        invite(name)
    text = SITE_FILE.read_text().replace("port = 5550", "port = 5550  # note 0")
    for number in (1, 2, 3):
        text = text.replace("\n\n[[nodes]]", f"\n# note {number}\n[[nodes]]", 1)
    SITE_FILE.write_text("\ufeff" + text + "# note 4\n", newline="\r\n")
    invite("b --at 1,1,1 --height 1.2")
    run(f"revoke {revoked}")
    invite("d")
    assert [part[0] for part in SITE_FILE.read_text().split("# note ")[1:]] == list("01234")
    site = load_site(SITE)
    assert (site.layout().names, site.height) == (tuple("abcd".replace(revoked, "")), 1.2)


def test_nodes_written_inline_are_edited_too():
    key = public_key(invite("a").secret_key)
    settings = SITE_FILE.read_text().split("[[nodes]]")[0]
    SITE_FILE.write_text(f'{settings}nodes = [{{name = "a", key = "{key}"}}]\n')
    invite("a --at 1,1,1")
    invite("b")
    run("revoke a")
    assert load_site(SITE).layout().names == ("b",)


def test_invitations_at_one_time_lose_no_node():
    def add(name):
        with editing(SITE) as draft:
            draft.invite(name, None)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, "abcdefgh"))
    assert sorted(load_site(SITE).layout().names) == list("abcdefgh")


@pytest.mark.parametrize(
    ("line", "sentence"),
    [
        ("invite b --at 100,200,100", "like centimetres"),
        ("invite b --at 1,1,1", "same position"),
        ("invite b --at 1,1", "give x, y and z"),
        ("invite A", "own name"),
        ("invite ../b", "cannot name"),
        ("invite b --height 120", "outside the room"),
        ("invite b --host 0.0.0.0", "cannot dial"),
        ("invite --at 2,2,2", "Name the node"),
        ("invite b --site elsewhere", "run `sonomesh init`"),
        ("revoke b", "give one of a"),
    ],
)
def test_a_mistake_changes_nothing(line, sentence):
    invite("a --at 1,1,1")
    before = SITE_FILE.read_text(), sorted(Path().rglob("*"))
    with pytest.raises(InputError, match=sentence):
        run(line)
    assert (SITE_FILE.read_text(), sorted(Path().rglob("*"))) == before


@pytest.mark.parametrize(
    ("places", "more", "sentence", "asks"),
    [
        (SPREAD[:2], "", "2 of the 4 needed", False),
        (SPREAD[:3], "", "only with the source's height", True),
        (SPREAD[:3], "--height 1.2", "no spare equation to check them: add a fourth", False),
        (SPREAD[:4], "", "give the source's height, or add a fifth", True),
        (SPREAD, "", "5 nodes give positions in 3-D.", False),
        ([f"{n + 1},{n * n % 5},2" for n in range(5)], "", "in one plane", True),
        ([f"{n + 1},3,2" for n in range(5)], "", "on one line", False),
        ([f"3.{n},3.{n * n % 5},1.{n % 2}" for n in range(5)], "", "too close together", False),
    ],
)
def test_it_says_what_the_nodes_can_tell(caplog, places, more, sentence, asks):
    for number, place in enumerate(places):
        caplog.clear()
        invite(f"mic{number} --at {place} {more}")
    assert sentence in caplog.text
    assert ("invite --height" in caplog.text) == asks


def test_on_a_terminal_it_asks_for_the_height_until_that_makes_sense(tmp_path):
    for number in (0, 1):
        invite(f"mic{number} --at {SPREAD[number]}")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"tall\n120\n1,25\n")
    line = ("invite", "last", "--at", SPREAD[2])
    with running(tmp_path, *line, stdin=terminal, stderr=terminal) as command:
        assert command.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert load_site(SITE).height == 1.25
    assert len(command.output.splitlines()) == 1
