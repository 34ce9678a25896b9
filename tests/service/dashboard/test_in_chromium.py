"""The dashboard as its users meet it."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests import language_models
from tests.database.samples import matmul, record
from tests.onnx_graphs import Model, normal
from tests.service.dashboard.browsing import (
    assert_accessible,
    await_code,
    await_state,
    button,
    figure,
    link,
    sign_in,
    visit,
)
from tests.service.dashboard.scene import markup
from tests.service.jobs.team import LONG, Network
from tests.service.live import bearer
from tunewell import load
from tunewell.compiler.records.record import Status

pytestmark = pytest.mark.slow


def upload(page, team, path):
    visit(page, f"{team.url}/new", team.token)
    page.get_by_label("ONNX file").set_input_files(path)
    button(page, "Upload").click()
    expect(page.locator("h1")).to_have_text(f"New job for {path.name}")


def test_from_an_upload_to_a_record_and_a_download(page, team):
    network = Network(team.folder, 64)
    upload(page, team, network.path)
    expect(page.get_by_role("row", name="x input float32 batch")).to_be_visible()
    page.get_by_label("batch").fill("48")
    page.get_by_label("Threads").fill("1")
    page.get_by_label("Tuning time, s").fill(str(LONG))
    page.get_by_label("Trials at most").fill("3")
    button(page, "Start").click()
    expect(button(page, "Cancel")).to_be_visible()
    page.evaluate("window.sameDocument = true")

    await_state(page, "succeeded")
    assert page.evaluate("window.sameDocument")
    expect(page.locator(".chart canvas")).to_be_visible()
    expect(figure(page, "Trials")).to_have_text("3")
    expect(page.locator(".graph li")).to_have_count(3)
    row = re.compile(r"GFLOP.s\s+\d+%.*exact record", re.DOTALL)
    expect(page.get_by_label("Kernels").locator("tbody tr")).to_have_text([row] * 3)
    with page.expect_download() as download:
        link(page, "Download the program").click()
    network.check(load(download.value.path()))

    page.get_by_label("Kernels").get_by_role("link").first.click()
    expect(page.get_by_label("Models that use it")).to_contain_text(network.path.name)
    page.get_by_label("Best on each target").get_by_role("link").last.click()
    expect(page.get_by_role("row", name="Measured")).to_contain_text("by ada")
    expect(page.get_by_label("Trace")).to_contain_text("sch.vectorize(")
    expect(page.get_by_label("Scheduled TIR")).to_contain_text("in vector(")
    expect(page.get_by_label("Assembly")).to_contain_text("retq")
    source, assembly = page.url, page.get_by_label("Assembly").inner_text()

    page.get_by_role("row", name="Dummy entries").get_by_role("link").first.click()
    expect(page.locator("h1")).to_contain_text("dummy entry")
    expect(page.get_by_label("Packed weights")).to_contain_text("[i0, i1] →")
    assert page.get_by_label("Assembly").inner_text() == assembly
    link(page, "its source record").click()
    expect(page).to_have_url(source)


def test_a_live_page_outlasts_a_restart_and_cancels_its_job(page, team):
    page.expected = "net::ERR_"
    visit(page, f"{team.url}/jobs/{team.submit(Network(team.folder, 80))}", team.token)
    expect(page.locator(".chart canvas")).to_be_visible()
    await_state(page, "running")
    assert_accessible(page)
    page.evaluate("window.sameDocument = true")
    button(page, "Cancel").focus()

    team.server.kill()
    expect(page.locator("#offline")).to_be_visible()
    points = "document.querySelector('.chart').plot.data[0].length"
    trials, drawn = figure(page, "Trials").inner_text(), page.evaluate(points)
    team.restart_server()
    expect(page.locator("#offline")).to_be_hidden()
    expect(figure(page, "Trials")).not_to_have_text(trials)
    assert page.evaluate(points) > drawn
    assert page.evaluate("window.sameDocument")

    page.keyboard.press("Enter")  # The button has kept its focus through all that.
    expect(page.locator("h1 [role=status]")).to_have_text("cancelled")
    expect(button(page, "Cancel")).to_have_count(0)
    assert team.job(page.url.rpartition("/")[2])["state"] == "cancelled"


def test_a_failed_job_gives_its_cause(page, team):
    m = Model()
    model = m.build(m.MatMul(m.input(normal(4, 8), "x", shape=[None, None]), normal(8, 8)))
    model.graph.node[0].name = markup("node")
    onnx.save(model, path := team.folder / "odd.onnx")
    upload(page, team, path)
    page.get_by_label("x[0]").fill("4")
    page.get_by_label("x[1]").fill("9")
    page.get_by_label("Kind").select_option("compile")
    button(page, "Start").click()
    page.wait_for_url("**/jobs/*")
    await_state(page, "failed")
    expect(page.locator(".note.bad")).to_contain_text(
        re.compile("node.*<img src=x class=injected>&amp;.*9")
    )
    expect(page.locator(".injected")).to_have_count(0)


def test_an_empty_service_shows_how_to_fill_it_and_refuses_what_is_no_model(live, page):
    page.expected = "422"
    visit(page, live.url, live.secret)
    expect(page.get_by_label("Commands")).to_contain_text(f"submit model.onnx --server {live.url} ")
    assert_accessible(page)
    link(page, "New job").click()
    junk = {"name": "notes.onnx", "mimeType": "text/plain", "buffer": b"no model"}
    page.get_by_label("ONNX file").set_input_files(junk)
    button(page, "Upload").click()
    expect(page.get_by_role("alert")).to_contain_text("The model cannot be read")


def test_the_precision_is_sent_only_when_it_is_bf16(page, staged):
    live, scene = staged
    page.route("**/v1/jobs", lambda route: route.fulfill(json={"id": scene.job}))
    form = next(path for path in scene.pages if path.startswith("/new/"))
    for chosen in (None, "bf16"):
        visit(page, live.url + form, scene.admin)
        for field in page.locator("[data-dim]").all():
            field.fill("4")
        if chosen:
            page.get_by_label("Precision").select_option(label=chosen)
        with page.expect_request("**/v1/jobs") as sent:
            button(page, "Start").click()
        body = sent.value.post_data_json
        assert ("precision" in body, body.get("precision")) == (bool(chosen), chosen)
        page.wait_for_url(f"**/jobs/{scene.job}")


def test_a_language_model_needs_no_sizes(page, staged):
    live, scene = staged
    content = language_models.decoder().SerializeToString()
    model = live.http.post("/v1/models", content=content, headers=bearer(scene.admin)).json()["id"]
    visit(page, f"{live.url}/new/{model}", scene.admin)
    page.get_by_label("For generating text").uncheck()
    expect(page.locator("[data-dim=past]")).to_be_enabled()
    page.get_by_label("For generating text").check()
    button(page, "Start").click()
    expect(page.locator(".facts").first).to_contain_text("for generating text")


def test_signing_in_and_out(page, staged):
    (live, scene), page.expected = staged, "401"
    page.goto(f"{live.url}/workloads?q=kernel")
    page.get_by_label("Token").fill("tw_guess")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("The token is not known")
    assert_accessible(page)
    page.get_by_label("Token").fill(scene.admin)
    button(page, "Sign in").click()
    expect(page).to_have_url(f"{live.url}/workloads?q=kernel")
    assert page.evaluate("document.cookie") == ""

    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert page.context.cookies() == []
    sign_in(page, f"{live.url}/?next=//127.0.0.1:1/", scene.admin)
    expect(page).to_have_url(f"{live.url}/")


def test_a_sign_in_link_signs_in_and_leaves_no_token_in_the_address(page, staged):
    live, _ = staged
    page.goto(f"{live.url}/#token={live.secret}")
    expect(button(page, "Sign out")).to_be_visible()
    assert live.secret not in page.url + str(page.context.cookies())


def test_an_admin_makes_a_reader_who_only_reads_until_revoked(page, staged):
    (live, scene), page.expected = staged, "status of 40"
    visit(page, f"{live.url}/tokens", scene.admin)
    page.get_by_label("Name").fill("rita")
    page.get_by_label("Role").select_option("read")
    button(page, "Create").click()
    expect(page.get_by_label("The secret")).to_be_focused()
    secret = page.get_by_label("The secret").input_value()
    link(page, "Done").click()

    with page.context.browser.new_context() as context:
        rita = context.new_page()
        sign_in(rita, f"{live.url}/jobs/{scene.job}", secret)
        expect(link(rita, "Download the program")).to_be_visible()
        expect(rita.get_by_role("link", name=re.compile("New job|Tokens"))).to_have_count(0)
        assert rita.goto(f"{live.url}/tokens").status == 403
        rita.goto(f"{live.url}/new")
        expect(rita.locator("main")).to_contain_text("may only read")
        rita.goto(f"{live.url}/jobs")
        rita.get_by_role("row", name="queued").last.get_by_role("link").click()
        expect(rita.locator("h1 [role=status]")).to_have_text("queued")
        expect(rita.locator("main button")).to_have_count(0)

        button(page, "Revoke rita").click()
        expect(button(rita, "Sign in")).to_be_visible()


def test_every_page_shows_markup_as_text_and_suits_a_phone_and_both_themes(page, staged):
    live, scene = staged
    visit(page, live.url, scene.admin)
    for path, names in scene.pages.items():
        page.emulate_media(color_scheme="light")
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto(live.url + path)
        await_code(page)
        for name in names:
            expect(page.locator("main")).to_contain_text(markup(name))
        expect(page.locator(".injected")).to_have_count(0)
        assert_accessible(page)

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 360, "height": 700})
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert_accessible(page, "color-contrast", "link-in-text-block")

    page.get_by_label("Switch between").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")


def test_filters_live_in_the_url_and_ten_thousand_trials_draw(live, page):
    busy, *others = (matmul(m) for m in range(1, 53))
    records = [record(busy, 2e-3 + n % 97 * 1e-4, created=n) for n in range(9998)]
    records += [record(busy, None, status=Status.TIMEOUT, created=10)]
    records += [best := record(busy, 1e-3, created=5000.5)]
    live.store.commit([busy, *others], records + [record(each, 1) for each in others])

    visit(page, f"{live.url}/workloads", live.secret)
    page.get_by_label("Name or hash").fill(busy.name)
    page.get_by_label("Target").select_option(best.target.id)
    button(page, "Search").click()
    link(page, "Best").click()
    link(page, "Next").click()
    expect(page).to_have_url(re.compile(f"q={busy.name}&target={best.target.id}&sort=-time&page=2"))
    page.reload()
    expect(page.get_by_label("Pages")).to_contain_text("51 to 52 of 52")
    page.get_by_role("row", name="10,000").get_by_role("link").click()

    expect(link(page, "timeout 1")).to_be_visible()
    for box in page.get_by_role("checkbox").all()[:2]:
        expect(button(page, "Compare the two ticked")).to_be_disabled()
        box.check()
    button(page, "Compare the two ticked").click()
    expect(page.locator(".note").first).to_contain_text(re.compile(r"takes 2\.00. as long"))
    page.go_back()

    expect(page.locator(".chart canvas")).to_be_visible()
    plot = page.evaluate_handle("document.querySelector('.chart').plot")
    bests = plot.evaluate("plot => plot.data[2]")
    assert bests == pytest.approx([2] * 5002 + [1] * 4998)
    place = plot.evaluate("plot => ({x: plot.valToPos(5003, 'x'), y: plot.valToPos(1, 'y')})")
    page.locator(".u-over").click(position=place)
    expect(page.locator("h1")).to_contain_text(f"Record {best.id[:10]}")
