"""Forms, as people really use them."""

import re

import pytest
from playwright.sync_api import expect

from tests.database.samples import HERE, matmul, record
from tests.gateways import nginx
from tests.onnx_graphs import Model, normal
from tests.service.bodies import refused, submit, upload
from tests.service.dashboard.browsing import await_code, button, link, sign_in, visit
from tests.service.dashboard.scene import set_scene
from tests.service.live import running
from tests.tunewell.manual import nginx_location
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Instruction, Ref, Trace
from tunewell.service.jobs import store as job_store
from tunewell.service.storage.tokens import list_tokens, revoke_token

pytestmark = pytest.mark.slow


def requests(live):
    return [job.request for job in job_store.list_jobs(live.store, 9).items]


def test_a_size_of_minus_one_has_a_field_and_a_double_click_starts_one_job(live, page):
    m, page.expected = Model(), "422"
    model = m.build(m.Relu(m.input(normal(4, 8), "x", shape=[-1, 8]))).SerializeToString()
    id = live.http.post("/v1/models", content=model).json()["id"]
    visit(page, f"{live.url}/new/{id}", live.secret)
    expect(page.get_by_text("To keep it dynamic")).to_be_visible()
    page.get_by_label("x[0]").fill("9" * 12)
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_have_text("The size of x[0] must be at most 2,147,483,647")

    held = []
    page.route("**/jobs/*", held.append)  # The next page is slow to come.
    page.get_by_label("x[0]").fill("4,")
    with page.expect_request("**/jobs/*"):
        page.evaluate("setInterval(() => document.querySelector('.primary').click(), 10)")
    page.wait_for_timeout(300)
    held[0].continue_()
    page.wait_for_url("**/jobs/*")
    assert [request.dims for request in requests(live)] == [{"x[0]": [4]}]


def test_a_new_job_for_a_model_starts_from_the_earlier_one(live, page):
    options = {"dims": {"batch": [2, 16]}, "threads": 3, "seconds": 45, "trials": 7, "seed": 5}
    id = submit(live, upload(live), precision="strict", target="x86-64-v2", **options)
    job_store.cancel(live.store, id)
    visit(page, f"{live.url}/jobs/{id}", live.secret)
    link(page, "New job for this model").click()
    expect(page.get_by_label("batch")).to_have_value("2,16")
    button(page, "Start").click()
    page.wait_for_url("**/jobs/*")
    second, first = requests(live)
    assert second == first


def test_enter_on_a_secret_does_nothing_and_the_last_admin_stays(live, page):
    visit(page, f"{live.url}/tokens", live.secret)
    expect(page.get_by_label("All tokens")).to_contain_text("the last admin")
    [admin] = list_tokens(live.store)
    refused(live.http.post(f"/tokens/{admin.id}/revoke"), 409, "last admin")
    page.get_by_label("Name").fill("rita")
    button(page, "Create").click()
    expect(field := page.get_by_label("The secret")).to_be_focused()
    secret = field.input_value()
    field.press("Enter")
    page.wait_for_timeout(300)
    assert (field.input_value(), len(list_tokens(live.store))) == (secret, 2)


def test_failures_are_worded_for_a_browser(live, page):
    page.expected = "status of 4"
    visit(page, f"{live.url}/workloads?page=0", live.token("read", "rita"))
    expect(page.locator("main")).to_contain_text("The page's number must be at least 1.")
    for path in "/jobs/gone", "/new/gone", "/nowhere":
        page.goto(live.url + path)
        assert not re.search(r"/v1|openapi|TUNEWELL", page.locator("main").inner_text())

    page.goto(f"{live.url}/workloads")
    revoke_token(live.store, "rita")
    said = []
    page.on("dialog", said.append)
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert not said


def test_ticks_last_across_pages_and_only_changed_lines_are_marked(live, page):
    workload = matmul()
    steps = generate(workload.function, HERE).trace.instructions

    def shifted(argument):
        if isinstance(argument, tuple):
            return tuple(map(shifted, argument))
        return Ref(argument.number + 1) if isinstance(argument, Ref) else argument

    extra = Instruction("sample", ("unused", (1, 2), 2), 1)
    longer = Trace((extra, *(Instruction(s.op, shifted(s.args), s.results) for s in steps)))
    records = [record(workload, n, trace=Trace(steps)) for n in range(1, 17)]
    live.store.commit([workload], [*records, record(workload, 20, trace=longer)])
    visit(page, f"{live.url}/workloads/{workload.hash}", live.secret)
    page.get_by_role("checkbox").first.check()
    link(page, "Next").click()
    expect(button(page, "Clear the 1 ticked on other pages")).to_be_visible()
    page.get_by_role("checkbox").last.check()
    button(page, "Compare the two ticked").click()
    expect(page.locator(".changed")).to_have_text([re.compile("unused")])

    page.goto(f"{live.url}/compare?id={records[0].id}&id={records[1].id}")
    expect(page.get_by_text("The traces are equal")).to_be_visible()
    expect(page.locator(".changed")).to_have_count(0)


def test_an_admin_withdraws_and_restores_records(live, page):
    workload = matmul()
    own = [record(workload, n, author="eve") for n in (1, 2)]
    live.store.commit([workload], [*own, record(workload, 3)])
    visit(page, f"{live.url}/records/{own[0].id}", live.secret)
    button(page, "Withdraw").click()
    expect(page.get_by_role("row", name="eve 1")).to_be_visible()
    page.get_by_label("Author").fill("eve")
    page.get_by_label("Since").fill("2020-01-01T00:00")
    button(page, "Withdraw").click()
    expect(page.get_by_role("row", name="eve 2")).to_be_visible()
    assert live.store.best([workload], HERE)[workload.hash][0].seconds == 3
    page.get_by_label("Ids").fill(f"{own[0].id[:8]}, {own[1].id}")
    button(page, "Restore").click()
    expect(page.get_by_text("There are none")).to_be_visible()


def test_a_phone_shows_the_columns_that_matter(page, staged):
    live, scene = staged
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, live.url, scene.admin)
    for path, selector, count in [
        ("/tokens", "td button", 2),
        ("/workloads", "th:has-text('Best'), th:text-is('Gain'), td.name", 3),
        (f"/workloads/{scene.workload}", "th:text-is('Best'), th:text-is('Gain')", 2),
        (
            f"/jobs/{scene.job}",
            "th:text-is('Time'), th:text-is('Gain'), td.name, .graph .label a",
            5,
        ),
    ]:
        page.goto(live.url + path)
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        assert len(boxes) >= count and all(box["x"] + box["width"] <= 378 for box in boxes), path
    page.goto(f"{live.url}/workloads?untried=1")
    expect(page.locator(".badge.rewritten")).to_have_count(1)


def test_the_dashboard_works_behind_nginx_with_tls_and_a_prefix(page, tmp_path):
    with running(tmp_path, prefix="/tunewell") as live:
        scene, failed = set_scene(live), []
        page.on("response", lambda reply: reply.status >= 400 and failed.append(reply.url))
        with nginx(nginx_location(int(live.url.rpartition(":")[2]))) as (origin, _):
            sign_in(page, f"{origin}/tunewell/jobs/{scene.job}", scene.admin)
            expect(page).to_have_url(f"{origin}/tunewell/jobs/{scene.job}")
            [cookie] = page.context.cookies()
            assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (
                True,
                True,
                "/tunewell",
            )
            with page.expect_download() as download:
                link(page, "Download the program").click()
            assert re.fullmatch(r"model\w+\.tw", download.value.suggested_filename)
            for path in scene.pages:
                page.goto(f"{origin}/tunewell{path}")
                await_code(page)
                linked = page.locator("[href], [action]")
                places = linked.evaluate_all("all => all.map(e => e.href ?? e.action)")
                assert all(each.startswith(f"{origin}/tunewell/") for each in places), path
            button(page, "Sign out").click()
            expect(button(page, "Sign in")).to_be_visible()
            page.close()  # It may still be fetching its icon.
        assert (failed, page.context.cookies()) == ([], [])
