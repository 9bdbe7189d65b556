"""A command that fails or is killed at any step leaves the site as it was, or as it should be."""

import errno
import os
from contextlib import suppress
from itertools import count

import pytest
from support.network import LAYOUT

from protocol.errors import InputError
from protocol.site.config import held_token, load_fusion_key, load_site
from protocol.site.edits import editing
from protocol.site.saving import create_site, finish_interrupted_edit

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def kill():
    os._exit(1)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_interrupted(work, step, fault):
    """Work in a process that meets the fault at this step of its writing, if it has so many."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    steps = count(1)

    def faulty(call):
        return lambda *args, **more: fault() if next(steps) == step else call(*args, **more)

    try:
        os.fsync, os.replace = faulty(os.fsync), faulty(os.replace)
        with suppress(InputError):
            work()
    finally:
        os._exit(next(steps) > step)


def assert_whole(folder):
    finish_interrupted_edit(folder / "site.toml")
    site = load_site(folder)
    assert load_fusion_key(folder)
    assert {held_token(folder, site, node.name).host for node in site.nodes} == {site.host}
    assert len(list((folder / "tokens").iterdir())) == len(site.nodes)
    return site


@pytest.mark.parametrize("fault", [kill, fill_disk])
def test_a_new_host_reaches_the_site_and_all_tokens_or_none(tmp_path, fault):
    outcomes = set()
    for step in count(1):
        before = create_site(folder := tmp_path / str(step), LAYOUT)

        def invite(folder=folder):
            with editing(folder) as draft:
                draft.set(host="laptop")
                draft.invite("door", (1, 1, 1))

        if not is_interrupted(invite, step, fault):
            break
        after = assert_whole(folder)
        assert after.nodes[:5] == before.nodes
        outcomes.add((after.host, len(after.nodes)))
    assert outcomes == {(before.host, 5), ("laptop", 6)}


@pytest.mark.parametrize("fault", [kill, fill_disk])
def test_an_init_leaves_a_whole_site_or_can_be_repeated(tmp_path, fault):
    repeated = 0
    for step in count(1):
        folder = tmp_path / str(step)
        if not is_interrupted(lambda folder=folder: create_site(folder, LAYOUT), step, fault):
            break
        if not (folder / "site.toml").exists():
            create_site(folder, LAYOUT)
            repeated += 1
        assert_whole(folder)
    assert repeated > len(LAYOUT.names)
