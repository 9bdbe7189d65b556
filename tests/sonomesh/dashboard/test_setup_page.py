"""The Set up tab in a real browser."""

import math
import os
import re
import shlex
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import tomlkit
import zmq
from playwright.sync_api import expect
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from support.browsers import centre, pixel_at, until
from support.dashboards import status_update
from support.network import LAYOUT
from support.processes import running
from support.sites import served

from protocol.layout import Layout
from protocol.messages.keys import new_secret_key
from protocol.messages.sockets import client_socket
from protocol.simulation import TRUTH_PORT_OFFSET, Request, ask
from protocol.site.config import load_site
from sonomesh.commands.link import site_link
from sonomesh.dashboard import Dashboard
from sonomesh.launcher import LOOPBACK, ONE_THREAD, free_ports

EMPTY = Layout((), np.empty((0, 3)))
MICROPHONES = [[0.5, 0.5, 1], [5.5, 0.7, 2.3], [5.2, 4.5, 0.6], [0.8, 4.2, 2.1], [3.1, 0.2, 0.4]]
CLAPS_AT, SEAT = (3, 2.5, 1.2), (1.9, 3.3, 1.2)
HIT_M = 0.2


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def type_position(page, step, position):
    for axis, metres in zip("xyz", position, strict=True):
        page.locator(f"#step-{step}").get_by_label(f"{axis} (m)").fill(str(metres))


def test_from_an_empty_site_to_a_right_position_by_the_page_alone(tmp_path, page):
    scene = {"version": 1, "room": [6, 5, 2.6], "rt60_s": 0.25, "clocks": {}}
    scene |= {"microphones": {"places": MICROPHONES}, "sources": [{"sound": "voice", "at": SEAT}]}
    (tmp_path / "scene.toml").write_text(tomlkit.dumps(scene))
    with free_ports() as ports, ExitStack() as stack:

        def start(name, *words, **variables):
            options = {"cwd": tmp_path, "env": os.environ | ONE_THREAD | variables}
            return stack.enter_context(running(tmp_path / name, *words, **options))

        http, audio = f"{LOOPBACK}:{ports[2]}", ports[4]
        assert start("init", "init", "--port", ports[0]).wait() == 0
        truth = f"{LOOPBACK}:{audio + TRUTH_PORT_OFFSET}"
        fusion = start("fusion", "fusion", "--http", http, "--truth", truth)
        start("simulator", "simulator", "--scene", "scene.toml", "--port", audio)
        fusion.until(lambda: " --setup` prints it" in fusion.errors)
        link = site_link(tmp_path / "site", http, setup=True)
        page.goto(link)

        expect(page.locator("#next")).to_have_text("Type or draw the room.")
        typed = {"Along x": 6, "Along y": 5, "Ceiling (m)": 2.6, "Talkers' height": 1.2}
        for label, metres in typed.items():
            page.get_by_label(label).fill(str(metres))
        press(page, "Save the room")

        for number, position in enumerate(MICROPHONES, 1):
            type_position(page, "microphones", position)
            press(page, "Add")
            expect(page.locator("#step-microphones summary")).to_contain_text(f"{number} placed")
        expect(page.locator("#next")).to_have_text("Start 5 nodes.")
        press(page, "Go there")

        assert "sonomesh1." not in page.content()
        for name in (f"mic{number}" for number in range(1, 6)):
            press(page, f"Show the line of {name}")
            line = page.locator("#step-nodes li", has=page.get_by_text(name, exact=True))
            secret, program, *words = shlex.split(line.locator("code").inner_text())
            assert program == "sonomesh"
            start(name, *words, **dict([secret.split("=", 1)]))
        meter, levels = page.get_by_label("Level of mic1"), set()
        until(page, lambda: levels.add(meter.get_attribute("value")) or len(levels) > 3)
        expect(page.locator("#next")).to_contain_text("Synchronise")
        press(page, "Go there")
        expect(page.locator(".secret")).to_have_count(0)

        ask(LOOPBACK, audio, Request(command="clap", position=CLAPS_AT), timeout_s=60)
        type_position(page, "clocks", CLAPS_AT)
        press(page, "Calibrate")
        progress = page.locator("#step-clocks .progress")
        expect(progress).to_contain_text(re.compile(r"Clap \d heard"))
        expect(progress).to_contain_text("Calibrated 5 nodes")
        ask(LOOPBACK, audio, Request(command="resume"), timeout_s=60)
        press(page, "See the positions")

        def shows_the_talker():
            texts = page.locator("#sources .position").all_inner_texts()
            found = [[float(m) for m in re.findall(r"[-\d.]+", text)] for text in texts]
            return any(math.dist(position, SEAT) < HIT_M for position in found)

        until(page, shows_the_talker)
        page.goto("about:blank")
    token = link.partition("=")[2].encode()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and token in p.read_bytes()]


def test_on_a_phone_rooms_are_drawn_and_a_microphone_is_placed_by_taps(tmp_path, phone, errors):
    def tap(x, y):
        phone.locator("#plan").scroll_into_view_if_needed()
        phone.touchscreen.tap(*pixel_at(phone, x, y))

    corners = [(0, 0), (6, 0), (6, 2), (4, 2), (4, 4), (0, 4)]
    with served(tmp_path, EMPTY) as site:
        phone.goto(site.url)
        press(phone, "Draw it")
        for corner in (*corners, (1, 1)):
            tap(*corner)
        press(phone, "Undo")
        press(phone, "Save the room")
        expect(phone.locator("#step-room .refusal")).to_contain_text("ceiling")
        phone.get_by_label("Ceiling (m)").fill("2.5")
        press(phone, "Save the room")
        expect(phone.locator("#step-room summary")).to_contain_text("6 × 4 × 2.5 m")
        assert load_site(site.file).room.outline == tuple(corners)

        tap(5, 3)
        phone.get_by_label("Name", exact=True).fill("Ann's & co")
        phone.locator("#step-microphones").get_by_label("z (m)").fill("1")
        press(phone, "Add")
        expect(phone.locator("#step-microphones form .refusal")).to_contain_text("outside the room")
        assert "422" in errors.pop()
        tap(1, 3)
        press(phone, "Add")
        expect(phone.locator(".items b").first).to_have_text("Ann's & co")
        assert load_site(site.file).nodes[0].position == pytest.approx((1, 3, 1), abs=0.03)

        phone.locator("#step-room summary").click()
        press(phone, "Add another room")
        for corner in (6, 0), (8, 0), (8, 2), (6, 2):
            tap(*corner)
        phone.get_by_label("Ceiling (m)").last.fill("2.2")
        for field, name in zip(phone.get_by_label("Room's name").all(), "ab", strict=True):
            field.fill(name)
        press(phone, "Save the room")
        expect(phone.locator("#step-room summary")).to_contain_text("2 rooms")
        assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")
        phone.goto("about:blank")


def test_microphones_are_dragged_removed_and_accepted_where_the_sound_found_them(tmp_path, page):
    first, second = (dict(zip("xyz", at, strict=True)) for at in LAYOUT.microphones[:2].tolist())
    swapped = {"mic1": second | {"error_m": 0.02}, "mic2": first | {"error_m": 0.02}}

    def with_swap(update):
        return replace(update, record=update.record | {"found": swapped})

    with served(tmp_path, LAYOUT, with_swap) as site:

        def positions():
            return {node.name: node.position for node in load_site(site.file).nodes}

        before = positions()
        page.goto(site.url)
        expect(page.locator("#to-setup")).to_contain_text("new position for mic1, mic2")
        press(page, "Open Set up")
        expect(page.locator("#found")).to_contain_text("mic1 is at 3.70, 0.40, 1.20 m, ± 2.0 cm")
        press(page, "Accept")
        until(page, lambda: positions() != before)
        assert (positions()["mic1"], positions()["mic2"]) == (before["mic2"], before["mic1"])

        page.locator("#step-microphones summary").click()
        page.mouse.move(*centre(page, "#plan [data-name=mic3]"))
        page.mouse.down()
        page.mouse.move(*pixel_at(page, 3, 2))
        page.mouse.up()
        assert positions()["mic3"] == before["mic3"]
        press(page, "Save the position")
        until(page, lambda: math.dist(positions()["mic3"], (3, 2, 1.2)) < 0.02)

        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Remove mic4")
        until(page, lambda: "mic4" not in positions())
        page.goto("about:blank")


def test_without_the_token_the_page_shows_warnings_and_says_how_to_set_up(tmp_path, page):
    with served(tmp_path, LAYOUT) as site, zmq.Context() as context:
        page.goto(site.url.partition("?")[0] + "#setup")
        expect(page.locator("#locked")).to_contain_text("sonomesh link")
        expect(page.get_by_label("Show the line of mic1")).to_be_disabled()
        settings = load_site(site.file)
        with client_socket(context, zmq.DEALER, settings.fusion_key, new_secret_key()) as stranger:
            stranger.connect(f"tcp://{LOOPBACK}:{settings.port + 1}")
            expect(page.locator("#warnings")).to_contain_text("Refused a connection")
        site.file.write_text('"<b>" = 1\n' + site.file.read_text())
        expect(page.locator("#warnings")).to_contain_text("`<b>` is not a known setting")
        page.goto("about:blank")


def test_firefox_saves_a_room_and_a_microphone_and_shows_its_line(tmp_path, firefox):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    with served(tmp_path, EMPTY) as site:
        firefox.get(site.url)
        find("#step-room[open] [type=number]").send_keys(6, Keys.TAB, 5, Keys.TAB, 3, Keys.ENTER)
        height = find("#step-microphones[open] label:last-child [type=number]")
        find("#planner:not([hidden])")  # so the map has the room
        find("#plan").click()
        height.send_keys("1", Keys.ENTER)
        line_button = find("#step-nodes li button")
        find("#step-nodes summary").click()
        line_button.click()
        assert find(".secret code").text.endswith(" sonomesh node --device default")
        assert load_site(site.file).nodes[0].position == pytest.approx((3, 2.5, 1), abs=0.3)
        firefox.get("about:blank")


def test_a_run_with_no_site_to_change_offers_no_setting_up(page, address):
    with Dashboard(address) as dashboard:
        dashboard.show(status_update())
        page.goto(dashboard.url + "#setup")
        expect(page.locator("#link")).to_have_text("Connected")
        expect(page.get_by_role("tab", name="Set up")).to_have_count(0)
        expect(page.locator(".step")).to_have_count(0)
        page.goto("about:blank")
