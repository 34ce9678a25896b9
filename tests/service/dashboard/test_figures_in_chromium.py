"""A job's figures must follow from one another, and mean the same on every page."""

import json
import re
from dataclasses import asdict, replace

import pytest
from playwright.sync_api import expect

from tests.database.samples import HERE, dynamic_matmul, matmul, record
from tests.service.bodies import submit, upload
from tests.service.dashboard.browsing import assert_accessible, await_state, figure, link, visit
from tests.service.jobs.team import Network
from tests.services import wait_for
from tunewell.compiler.schedule.generate import generate
from tunewell.database import prune
from tunewell.service import client
from tunewell.service.jobs.shards import announce_progress
from tunewell.service.jobs.store import changing
from tunewell.tuner.progress import KernelProgress

pytestmark = pytest.mark.slow

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "%": 0.01, "\N{MULTIPLICATION SIGN}": 1, "": 1}


def number(text):
    digits, unit = re.fullmatch(r"\s*([\d.,]+)\s?(\S*)\s*", text).groups()
    return float(digits.replace(",", "")) * UNITS[unit]


def column(page, table, title):
    own = page.get_by_role("group", name=table, exact=True)
    position = own.locator("thead th").all_inner_texts().index(title)
    return own.locator(f"tbody td:nth-child({position + 1})").all_inner_texts()


def numbers(page, table, title):
    return list(map(number, column(page, table, title)))


def close(expected):
    """Pages have three digits."""
    return pytest.approx(expected, rel=0.015)


def assert_figures_agree(page, measured):
    latency, gain = (number(figure(page, n).inner_text()) for n in ("Measured latency", "Gain"))
    assert (latency, gain) == close((measured["seconds"], measured["default_seconds"] / latency))
    beside = number(figure(page, "Beside ONNX Runtime").inner_text())
    assert beside == pytest.approx(measured["onnxruntime_seconds"] / latency, rel=0.015, abs=0.01)

    times, calls, limits = (numbers(page, "Kernels", t) for t in ("Time", "Calls", "Of limit"))
    totals = [seconds * count for seconds, count in zip(times, calls, strict=True)]
    kernels, around = map(number, re.findall(r"[\d.]+\s\S?s", page.locator("#sum").inner_text()))
    graph = sum(map(number, page.locator(".graph .time").all_inner_texts()))
    assert (sum(totals), graph, kernels + around) == close((kernels, kernels, latency))
    of_limit = sum(total * share for total, share in zip(totals, limits, strict=True)) / kernels
    assert number(figure(page, "Of the machine's limit").inner_text()) == pytest.approx(
        of_limit, abs=0.015
    )

    chart = json.loads(page.locator(".chart").get_attribute("data-chart"))
    assert (chart["points"][-1][1], chart["default"]) == close((latency, latency * gain))
    assert min(seconds for _, seconds in chart["points"]) == chart["points"][-1][1]
    assert not re.search(r"\bd0\b", page.locator("main").inner_text())
    return numbers(page, "Kernels", "Gain")


def test_the_figures_agree_at_each_size_and_after_a_repeated_tune(page, team):
    network, dims = Network(team.folder, 72), {"batch": [4, 96]}
    for trials in 6, 10:
        job = team.succeeded(team.submit(network, dims=dims, trials=trials), network)
        visit(page, f"{team.url}/jobs/{job['id']}", team.token)
        for measured in job["measured"]:
            link(page, size := f"batch = {measured['dims']['batch']}").click()
            expect(link(page, size)).to_have_attribute("aria-current", "true")
            gains = assert_figures_agree(page, measured)
            if trials == 6:  # Only the defaults were tried, and each was timed several times.
                assert {*gains, number(figure(page, "Gain").inner_text())} == {1}
    assert_accessible(page)

    page.get_by_label("Kernels").get_by_role("link").first.click()
    shown = page.get_by_label("Best on each target").locator("tr[aria-current] td")
    assert number(shown.nth(2).inner_text()) == gains[0]

    compiled = team.succeeded(team.submit(network, "compile", dims=dims), network)
    page.goto(f"{team.url}/jobs/{compiled['id']}?size=2")
    assert sorted(numbers(page, "Kernels", "Gain")) == sorted(gains)
    assert number(figure(page, "Estimated latency").inner_text()) == close(
        sum(numbers(page, "Kernels", "Time"))
    )

    page.locator("h1 a").click()
    latest = [each["seconds"] for each in job["measured"]]
    assert len(shown := numbers(page, "Measured results", "Latency")) == 4 and shown[:2] == close(
        latest
    )
    link(page, "Jobs").click()
    expect(page.get_by_label("Jobs").locator("tbody tr").nth(1)).to_contain_text(
        re.compile(r"s to .*batch = 4,96", re.DOTALL)
    )


def test_a_second_tune_says_which_job_it_waits_for(page, team):
    first = team.submit(Network(team.folder, 73))
    wait_for(lambda: team.job(first)["trials"], "the first to begin")
    visit(page, f"{team.url}/jobs/{(second := team.submit(Network(team.folder, 74)))}", team.token)
    await_state(page, "waiting")
    expect(page.locator(".note.warn")).to_contain_text(f"It is waiting for job {first}")
    expect(page.get_by_text("Searching")).to_have_count(0)
    client.cancel_job(team.client, first)
    expect(page.get_by_text("Searching")).to_be_visible()
    client.cancel_job(team.client, second)


def test_a_partial_figure_says_what_it_covers(live, page):
    kernels = [
        KernelProgress("limited", "a", 1, 10, 1, 3e-3, 6e-3, 1.35e-3),
        KernelProgress("unlimited", "b", 1, 10, 1, 1e-3, None),
        KernelProgress("untimed", "c", 1, 10, 0, None, None),
    ]
    with changing(live.store, id := submit(live, upload(live))) as change:
        announce_progress(change, "search", {kernel.key: asdict(kernel) for kernel in kernels})
    visit(page, f"{live.url}/jobs/{id}", live.secret)
    text = " ".join(page.locator(".figures").inner_text().split())
    assert "4.00 ms covers 2 of 3 kernels" in text
    assert "45% by the kernels' times; covers 1 of 3 kernels Trials" in text
    with changing(live.store, id) as change:
        announce_progress(
            change,
            "search",
            {kernel.key: asdict(kernel) for kernel in kernels[:2]}
            | {"c": asdict(replace(kernels[2], seconds=2e-3))},
        )
    expect(page.locator(".figures")).to_contain_text("covers 1 of 3 kernels, 50% of the time")


def test_pruning_leaves_a_gain_and_best_sorts_dynamic_workloads_too(live, page):
    fixed, dynamic = matmul(), dynamic_matmul(64)
    default = generate(fixed.function, HERE).trace
    other = generate(fixed.function, HERE, lambda name, choices: choices[-1]).trace
    times = [(default, 8e-3), (other, 5e-3), (other, 4e-3), (other, 6e-3)]
    records = [record(fixed, s, trace=trace, created=n) for n, (trace, s) in enumerate(times)]
    records = [replace(each, compiler_version="0.1.0") for each in records]
    live.store.commit([fixed, dynamic], [*records, record(dynamic, 31e-3)])
    visit(page, f"{live.url}/workloads/{fixed.hash[:10]}", live.secret)
    assert numbers(page, "Best on each target", "Gain") == [2]
    assert prune(live.store, keep=1).records == 2
    page.reload()
    assert numbers(page, "Best on each target", "Gain") == [2]

    page.goto(f"{live.url}/workloads?sort=-time")
    assert numbers(page, "Workloads", "Best") == close([31e-3, 4e-3])
