from xml.etree import ElementTree

from benchmarks import chart, results, tables


def row(name, threads, speedup, commit):
    ms = {"untuned": 2.0, "onnxruntime": 3.0, "openvino": 4.0}
    figures = {"seconds": 0, "rounds": 30, "speedup": {"untuned": speedup}, "ms": ms}
    return {"table": "models", "name": name, "threads": threads, **figures, "commit": commit}


def test_one_row_is_measured_again_alone(tmp_path):
    first = [row("a<b", 1, 1.5, "old"), row("a<b", 2, 1.4, "old"), row("c", 1, 0.9, "old")]
    for each in first:
        results.record("Some CPU (R)", each, tmp_path)
    results.record("Other", row("a<b", 2, 3.0, "old"), tmp_path)
    results.record("Some CPU (R)", again := row("a<b", 2, 1.75, "new"), tmp_path)

    stored = results.load(tmp_path)
    assert stored["Some CPU (R)"] == [first[0], again, first[2]] and len(stored["Other"]) == 1
    line = tables.table("models", stored["Some CPU (R)"]).splitlines()[3]
    assert "1.75x" in line and "new" in line
    drawn = ElementTree.fromstring(chart.chart("Some CPU (R)", stored["Some CPU (R)"]))
    assert {"a<b", "1.75x untuned"} <= set(drawn.itertext())


def test_a_language_row_says_which_peer_was_absent():
    rates = {"prefill": 1200.0, "decoding": 150.0}
    figures = {
        "speedup": {"prefill": 1.0, "decoding": 1.0},
        "rates": {"tunewell": rates, "genai": rates},
        "share": 0.5,
        "bandwidth": 25.0,
    }
    common = row("m", 1, 1.0, "new") | figures | {"table": "language", "sizes": 128}
    rows = [common | {"absent": ["llama.cpp"]}, common | {"absent": []}]
    wanted, unwanted = tables.table("language", rows).splitlines()[2:]
    assert "1,200 / 150.0" in wanted and "absent" in wanted and "absent" not in unwanted
