"""What the Live tab says of sources and nodes, and its playground."""

import pytest
from playwright.sync_api import expect
from support.browsers import PHONE, centre, showing, swipe, until
from support.sites_shown import CORRIDOR, Simulated, estimate_of, status_of

from fusion_center.diagnostics import NO_SIGNAL
from sonomesh.dashboard.playground import Change

TALKERS = {1: (3, 1, 1.5), 2: (10, 2, 1.5), 3: (16, 1, 1.5)}


@pytest.fixture
def simulated(monkeypatch):
    return Simulated(monkeypatch)


def test_the_reason_for_no_position_is_given_and_only_used_nodes_count(page, address):
    notes = page.locator("#notes")
    with showing(page, address, status_of(CORRIDOR), estimate_of(CORRIDOR)) as dashboard:
        expect(notes).to_have_text("No source heard by 16 nodes.")
        dashboard.show(estimate_of(CORRIDOR, note="Synchronising: listening for claps."))
        expect(notes).to_have_text("Synchronising: listening for claps.")
        dashboard.show(estimate_of(CORRIDOR, faults={15: NO_SIGNAL}))
        dashboard.show(status_of(CORRIDOR, unsynchronised=range(12)))
        expect(notes).to_have_text("Too few usable nodes for a position: 3 of the 4 needed.")
        dashboard.show(status_of(CORRIDOR, {0: "dead"}, unsynchronised=[1]))
        dashboard.show(estimate_of(CORRIDOR, TALKERS, faults={2: NO_SIGNAL}))
        expect(notes).to_have_text("Located by 13 of 16 nodes.")
        states = page.locator("#nodes .state").all_text_contents()
        assert states[:4] == ["offline", "synchronising", "no signal", "live"]


def test_each_talker_keeps_its_colour_and_row_with_its_confidence_beside_it(phone, address):
    look = """() => [
      [...document.querySelectorAll("#sources b")].map((b) => [b.textContent, b.offsetTop]),
      [...document.querySelectorAll("#plan .ring")].map((ring) => getComputedStyle(ring).stroke),
      document.querySelector("#network").offsetTop,
    ]"""
    with showing(phone, address, status_of(CORRIDOR), estimate_of(CORRIDOR, TALKERS)) as dashboard:
        expect(phone.locator("#sources .sure")).to_have_text(3 * ["90% sure within 20 cm"])
        before = phone.evaluate(look)
        dashboard.show(estimate_of(CORRIDOR, {3: TALKERS[3], 1: TALKERS[1]}))
        expect(phone.locator("#sources .paused b")).to_have_text("Source 2")
        assert phone.evaluate(look) == before
        assert len(set(before[1])) == 3
        assert centre(phone, ".sure")[1] == pytest.approx(centre(phone, ".position")[1], abs=4)


def test_no_source_is_called_certain(page, address):
    update = estimate_of(CORRIDOR, {1: TALKERS[1]})
    update.record["sources"][0]["confidence"] = 0.998
    with showing(page, address, update):
        expect(page.locator("#sources .sure")).to_have_text("99% sure within 20 cm")


def test_on_a_phone_a_name_stays_beside_its_switch_among_many_states(phone, address, simulated):
    simulated.start(talkers=1)
    simulated.playground.change(Change())  # which fetches the switches
    status = status_of(simulated.scene.layout(), {0: "dead", 1: "waiting"}, unsynchronised=[2])
    with showing(phone, address, simulated.update(), status, playground=simulated.playground):
        expect(phone.locator("#total")).to_contain_text("1 offline")
        assert phone.locator("#nodes label").first.bounding_box()["height"] < 25
        assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_each_talker_has_its_own_sound_and_moves_and_a_restart_is_followed(
    page, address, simulated
):
    simulated.start(talkers=3)
    with showing(page, address, simulated.update(), playground=simulated.playground) as dashboard:
        page.get_by_label("Sound of C").select_option("noise")
        page.locator("#plan .truth").first.focus()
        for key in ("ArrowLeft", "ArrowLeft", "ArrowLeft", "Tab", "ArrowLeft"):
            page.keyboard.press(key)
        until(page, lambda: simulated.scene.sources[1].at[0] < 4)
        until(page, lambda: simulated.scene.sources[0].at[0] < 1.75)
        assert [s.at[0] for s in simulated.scene.sources] == pytest.approx([1.7, 3.9, 6])
        assert [s.sound for s in simulated.scene.sources] == ["voice", "voice", "noise"]

        simulated.start(talkers=1)
        selects = page.locator("#sounds select")
        until(page, lambda: dashboard.show(simulated.update()) or selects.count() == 1)
        expect(selects).to_have_value("voice")
        selects.select_option("claps")
        until(page, lambda: simulated.scene.sources[0].sound == "claps")


def test_only_what_can_be_changed_is_offered(page, errors, address, simulated):
    simulated.start(talkers=1, room=(20, 15, 6))
    update = simulated.update((3, 3, 1.2))
    with showing(page, address, update, playground=simulated.playground) as dashboard:
        expect(page.get_by_label("RT60")).to_have_value("0.6")
        dashboard.show(update)
        expect(page.locator("#plan .truth")).to_have_count(1)  # and not whoever claps
        page.get_by_label("RT60").press("Home")
        until(page, lambda: simulated.scene.rt60_s == 0.3)  # Sabine's least here is 0.28 s
        dashboard.__exit__()
        expect(page.get_by_label("RT60")).to_be_disabled()
        expect(page.get_by_label("Sound")).to_be_disabled()
        expect(page.locator("#objection")).to_be_empty()
    errors[:] = [error for error in errors if "net::ERR_CONNECTION" not in error]  # Chromium's own


def test_a_scroll_that_starts_on_a_slider_changes_nothing(phone, address, simulated):
    simulated.start(talkers=1)
    with showing(phone, address, simulated.update(), playground=simulated.playground):
        slider = phone.get_by_label("RT60")
        expect(slider).to_have_value("0.6")
        slider.evaluate("slider => slider.scrollIntoView({ block: 'center' })")
        (x, y), scrolled = centre(phone, "[name=rt60_s]"), phone.evaluate("scrollY")
        swipe(phone, [(x + 120, y)], [(x + 120, y + 100)])
        until(phone, lambda: phone.evaluate("scrollY") < scrolled - 50)
        phone.get_by_label("Sound").select_option("noise")  # changes are sent in their order
        until(phone, lambda: simulated.scene.sources[0].sound == "noise")
        assert simulated.scene.rt60_s == 0.6
        expect(slider).to_have_value("0.6")

        x, y = centre(phone, "[name=rt60_s]")
        swipe(phone, [(x, y)], [(x + 170, y)])
        until(phone, lambda: simulated.scene.rt60_s == 1)
