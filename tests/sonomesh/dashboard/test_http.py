"""The dashboard's server, over real sockets."""

import json
import socket
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.dashboards import MARKUP, PLACE, estimate_update, fetch, opened, status_update
from support.network import LAYOUT, wait_for
from support.processes import running

from protocol.errors import InputError
from protocol.site.saving import create_site
from sonomesh.dashboard import Dashboard, broadcast
from sonomesh.dashboard.address import TOKEN_VARIABLE, Access
from sonomesh.dashboard.routes import MOST_STREAMS
from sonomesh.launcher import LOOPBACK, free_ports

ROUTES = "/", "/api/status", "/api/estimates", "/api/frames", "/metrics"


@pytest.fixture
def ports():
    with free_ports() as ports:
        yield ports


@pytest.fixture
def dashboard(ports):
    with Dashboard(f"{LOOPBACK}:{ports[0]}") as dashboard:
        dashboard.show(status_update())
        yield dashboard


def code(url, path, **headers):
    with opened(url, path, **headers) as response:
        return response.status


def test_status_and_metrics_keep_any_name(dashboard):
    dashboard.show(estimate_update())
    status = json.loads(fetch(dashboard.url, "/api/status")[1])
    assert status["nodes"][0]["name"] == MARKUP
    assert status["estimate"]["sources"][0]["x"] == PLACE[0]
    families = text_string_to_metric_families(fetch(dashboard.url, "/metrics")[1])
    values = {(s.name, s.labels.get("node")): s.value for f in families for s in f.samples}
    assert values["sonomesh_node_bytes_total", MARKUP] == 1234


def test_a_program_gets_each_estimate_until_the_end(ports):
    updates = [estimate_update(time_s) for time_s in range(5)]
    with ExitStack() as stack:
        with Dashboard(f"{LOOPBACK}:{ports[0]}") as dashboard:
            stream = stack.enter_context(opened(dashboard.url, "/api/estimates"))
            for update in (status_update(), *updates):
                dashboard.show(update)
        assert list(map(json.loads, stream)) == [update.record for update in updates]


def test_a_frame_is_made_once_and_only_for_a_page(dashboard, monkeypatch):
    made = []
    monkeypatch.setattr(broadcast, "frame_of", lambda update: made.append(update) or {})
    for time_s in range(5):
        dashboard.show(estimate_update(time_s))
    for _ in range(3):
        with opened(dashboard.url, "/api/frames") as page:
            page.readline()
    assert [update.record["type"] for update in made] == ["status", "estimate"]


def test_a_page_that_reads_nothing_skips_frames_and_holds_nobody_up(dashboard):
    rounds = 400  # far more than the sockets' buffers hold
    with opened(dashboard.url, "/api/frames") as slow, opened(dashboard.url, "/api/frames") as fast:

        def frames_until(page, update):
            records = (json.loads(line)["record"] for line in page if line.strip())
            return len(list(iter(records.__next__, update.record)))

        for time_s in range(rounds):
            dashboard.show(update := estimate_update(time_s))
            frames_until(fast, update)
        assert frames_until(slow, update) < rounds - 1


def test_streams_are_limited_and_a_closed_one_frees_its_place(dashboard):
    with ExitStack() as stack:
        for _ in range(MOST_STREAMS):
            assert stack.enter_context(opened(dashboard.url, "/api/estimates")).status == 200
        assert code(dashboard.url, "/api/estimates") == 503
        assert code(dashboard.url, "/api/status") == 200
    wait_for(lambda: code(dashboard.url, "/api/estimates") == 200)


def test_another_site_is_refused_everywhere(dashboard):
    for path in ROUTES:
        assert code(dashboard.url, path, origin=dashboard.url.rstrip("/")) == 200
        assert code(dashboard.url, path, host="localhost:9") == 200
        assert code(dashboard.url, path, host="other.example") == 403
        for origin in ("http://other.example", "null", f"http://{LOOPBACK}:9"):
            assert code(dashboard.url, path, origin=origin) == 403
    assert code(dashboard.url, "/api/status", sec_fetch_site="cross-site") == 403
    with opened(dashboard.url, "/") as page:
        assert "default-src 'none'" in page.headers["content-security-policy"]


def test_with_a_token_nothing_is_told_without_it(ports, monkeypatch):
    token = "a-token-of-20-letters"
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    with Dashboard(f"{LOOPBACK}:{ports[0]}") as dashboard:
        dashboard.show(status_update())
        assert dashboard.url.endswith(f"/?token={token}")
        for path in ROUTES:
            assert code(dashboard.url, path) == code(dashboard.url, f"{path}?token=%C3%A9") == 401
            assert code(dashboard.url, f"{path}?token={token}") == 200
            assert code(dashboard.url, path, authorization=f"Bearer {token}") == 200
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(InputError, match="16 to 200"), Dashboard(f"{LOOPBACK}:{ports[0]}"):
        pass


def test_beyond_loopback_there_is_always_a_token_and_a_secret_keeps_it():
    with socket.socket() as unbound:  # its address is that of every interface
        tokens = [Access.of("0.0.0.0:1", unbound, s).token for s in ("a", "a", "b", None, None)]
    assert all(tokens)
    assert tokens[0] == tokens[1]
    assert len(set(tokens)) == 4


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(dashboard, ports, monkeypatch):
    with pytest.raises(InputError, match="free port"), Dashboard(f"{LOOPBACK}:{ports[0]}"):
        pass
    monkeypatch.setattr("sonomesh.dashboard.address.DEFAULT_PORT", ports[0])
    with Dashboard("auto") as second:
        assert second.url != dashboard.url
        assert code(second.url, "/") == 200


def test_fusion_serves_by_default_with_no_playground_on_a_real_site(tmp_path, ports):
    create_site(tmp_path / "site", LAYOUT, port=ports[0])
    fusion = "fusion", "--site", tmp_path / "site", "--json"
    with running(tmp_path, *fusion) as run:
        run.until(lambda: "Dashboard: " in run.errors and run.records("status"))
        url = run.records("status")[0]["dashboard"]
        assert url.startswith(f"http://{LOOPBACK}:")
        assert f"Dashboard: {url}\n" in run.errors
        assert fetch(url, "/api/playground", "{}", content_type="application/json")[0] == 404
    with running(tmp_path, *fusion, "--http", "off", "--duration", 0) as run:
        assert run.wait() == 0
    assert run.records()[-1]["dashboard"] is None
