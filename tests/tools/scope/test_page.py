"""The scope's page in headless Chromium."""

import re
from contextlib import closing

import pytest

from controller.core.faults import Fault
from tests.tools.scope.browser import launch_chromium
from tests.tools.scope.support import (
    fetch_json,
    fetch_text,
    load_scope_application,
    open_live_axis,
    run_until,
    serve_scope,
)
from tools.scope.application import ScopeApplication
from tools.scope.live_source import LiveSource

pytestmark = pytest.mark.slow


def test_recording_can_be_zoomed_searched_and_exported(collision_recording):
    with (
        serve_scope(load_scope_application(collision_recording)) as server,
        launch_chromium() as browser,
    ):

        def get_span_s():
            export_url = browser.evaluate_script("$('#export').href")
            query = dict(re.findall(r"(from|to)=([^&]+)", export_url))
            return float(query["to"]) - float(query["from"])

        browser.open_url(server.url)
        assert Fault.COLLISION.cause in browser.wait_until("$('#fault').textContent")
        assert browser.evaluate_script("document.querySelectorAll('canvas').length") == 7
        assert browser.evaluate_script("$('#sensors').children.length") == 9
        assert browser.evaluate_script("$('#heat-map').children.length") == 9
        full_span_s = get_span_s()
        browser.drag_pointer("#charts .u-over", -300, -100)
        browser.wait_until("$('#state').textContent == 'operation enabled'")
        assert 0.1 < get_span_s() / full_span_s < 0.4
        browser.click_element("#arm")
        browser.wait_until("$('#trigger-state').textContent.startsWith('Triggered at')")
        browser.click_element("#zoom-all")
        run_until(None, lambda: get_span_s() == pytest.approx(full_span_s))
        csv_text = browser.evaluate_script(
            "fetch($('#export').href).then(response => response.text())"
        )
        assert csv_text.count("\n") == pytest.approx(200 * full_span_s + 2, abs=2)
        assert browser.get_console_errors() == []


def test_live_page_pauses_and_triggers_on_a_fault(runtime_directory):
    with (
        open_live_axis(runtime_directory) as axis,
        closing(LiveSource("x")) as source,
        serve_scope(ScopeApplication(source, "x")) as server,
        launch_chromium() as browser,
    ):

        def wait_for_page(expression):
            run_until(axis, lambda: axis.run_for(0.1) or browser.evaluate_script(expression))

        axis.client.move_to(7)
        run_until(axis, lambda: fetch_text(server, "/view")[0] == 200)
        browser.open_url(server.url)
        wait_for_page("$('#state').textContent == 'operation enabled'")
        browser.click_element("#pause")
        paused_readout = browser.wait_until(
            "$('#export').href.includes('pause_id') && $('#readout').textContent"
        )
        # The axis does not advance here, so it does not respond.
        browser.wait_until("$('#state').textContent == 'stale' && !$('#stale').hidden")
        assert not browser.evaluate_script("$('#state').classList.contains('enabled')")
        wait_for_page("$('#state').textContent == 'operation enabled' && $('#stale').hidden")
        axis.client.move_to(3)
        run_until(axis, lambda: fetch_json(server, "/view")["values"]["position_mm"] < 3.2)
        assert browser.evaluate_script("$('#readout').textContent") == paused_readout
        browser.click_element("#arm")
        wait_for_page(
            "$('#arm').textContent == 'Disarm' && parseFloat($('#readout').textContent) < 3.2"
        )
        axis.drive.limit_switch = True
        wait_for_page("$('#trigger-state').textContent.startsWith('Triggered at')")
        assert browser.evaluate_script("$('#pause').textContent") == "Run"
        assert "LIMIT_SWITCH" in browser.wait_until("$('#fault').textContent")
        assert browser.get_console_errors() == []
