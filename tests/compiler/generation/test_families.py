"""Language models give ONNX Runtime's logits, however their tokens are split between runs."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.numpy_helper import from_array, to_array

import tunewell
from tests.compiler.generation import language_models as models
from tests.compiler.generation.language_models import Family, exported, genai, merged
from tests.compiler.generation.quantised_weights import Fused
from tests.onnx_graphs import assert_close, calls, normal, run_onnxruntime
from tunewell import Error
from tunewell.api import compile_plan
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.graph.matching import is_call
from tunewell.compiler.pipeline import prepare

IDS = np.random.default_rng(0).integers(models.VOCABULARY, size=200)
QWEN_AND_GEMMA = Family(biases=True, head_norms=True, window=40, cap=3.0)
PHI = {"turned": 16, "long_after": 160}
MODELS = {
    "genai qwen and gemma": lambda: genai(QWEN_AND_GEMMA),
    "genai phi": lambda: genai(Family(quantised=True, layer_norm=True, packed=True, **PHI)),
    "exported qwen, gemma and phi": lambda: exported(replace(QWEN_AND_GEMMA, **PHI)),
    "merged gpt2": lambda: merged(
        exported(Family(biases=True, turned=0, layer_norm=True), "table")
    ),
    "square mask": lambda: exported(Family(), "square"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_decoder_gives_what_one_whole_run_does(name, tmp_path):
    model = MODELS[name]()
    tunewell.compile(model, generate=True, dims=models.ONE_SIZE, threads=1).save(
        tmp_path / "model.tw"
    )
    decoder = tunewell.Decoder(tunewell.load(tmp_path / "model.tw"), len(IDS))
    expected = models.reference(model)
    steps = (0, 1), (0, 150), (150, 159), (159, 160), (160, 161), (161, 162), (30, 31), (0, 200)
    for start, end in steps:
        decoder.rewind(start)
        assert_close([decoder.feed(IDS[start:end])], [expected(IDS[:end])])


@pytest.mark.parametrize("name", MODELS)
def test_only_the_last_position_goes_on_behind_the_last_attention(name):
    behind = set()
    for call in calls(load_graph(MODELS[name](), generate=True)):
        if is_call(call, "softmax") or behind.intersection(call.args):
            behind.add(call)
    work = [call for call in behind if is_call(call, "add", "block_matmul", "tanh")]
    assert work
    assert all(call.type.is_fixed for call in work)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_float32_weights_are_held_in_the_narrowest_type_that_keeps_them(dtype, monkeypatch):
    monkeypatch.setattr("tunewell.compiler.passes.narrow._LEAST_ELEMENTS", 4096)
    model = genai(Family())
    for weight in model.graph.initializer:
        if weight.dims[:1] == [models.WIDTH]:
            data = to_array(weight).astype("bfloat16" if dtype == "float32" else dtype)
            data = data.astype("float32")
            data.flat[-1] = {"float16": 1 + 2**-10, "bfloat16": 2**-40, "float32": 0.1}[dtype]
            weight.CopyFrom(from_array(data, weight.name))
    plan = prepare(model, models.ONE_SIZE, generate=True)
    held = [b for each in plan.workloads for b in each.function.inputs if b.constant]
    assert {b.dtype for b in held if b.shape[:1] == (models.WIDTH,) and b.shape[1:]} == {dtype}
    logits = tunewell.Decoder(compile_plan(plan, ":memory:", None, "host")).feed(IDS[:9])
    assert_close([logits], [models.reference(model)(IDS[:9])])


# A square mask takes no chunk after a past in ONNX Runtime.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "square mask"])
def test_they_run_as_plain_onnx(name):
    model = MODELS[name]()
    past = run_onnxruntime(model, models.feeds(model, IDS[:150]))[1:]
    feeds = models.feeds(model, IDS[150:170], past)
    shapes = {name: data.shape for name, data in feeds.items()}
    got = tunewell.compile(model, shapes=shapes, threads=1).run(feeds)
    assert_close(got.values(), run_onnxruntime(model, feeds))


def test_norms_inside_the_attention_node():
    fused, apart = (genai(QWEN_AND_GEMMA, fused_norms=each) for each in (True, False))
    feeds = models.feeds(fused, IDS[:5], [normal(1, models.SHARED, 3, models.SIZE)] * 2)
    got = tunewell.compile(fused, shapes={n: x.shape for n, x in feeds.items()}).run(feeds)
    assert_close(got.values(), run_onnxruntime(apart, feeds))


@pytest.mark.parametrize(("length", "total"), [(3, 3), (11, 11), (1, 6), (1, 7), (1, 12), (9, 17)])
def test_a_sliding_cache(length, total):
    m, capacity, window = Fused(), 6, 4
    past = [m.input(normal(1, 1, capacity, 8, seed=n)) for n in range(2)]
    state = m.input(np.array([total - 1], "int32")), m.input(np.int32(total))
    y, *present = m.ms(
        "GroupQueryAttention",
        *(m.input(normal(1, length, 32)), "", "", *past, *state),
        num_heads=2,
        kv_num_heads=1,
        local_window_size=window,
        sliding_window_cache=1,
        outputs=3,
    )
    held = total if total <= capacity else window + (total - window) % (capacity - window + 1)
    m.check(y, *(m.Slice(x, *np.array([[0], [held], [2]])) for x in present))


def without_a_cache(model):
    del model.graph.input[2:4]


def with_another_input(model):
    model.graph.input[-1].name = "pixel_values"


def for_one_token(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1


def without_a_present(model):
    del model.graph.output[2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (without_a_cache, "no key-value cache"),
        (with_another_input, "cannot fill the input 'pixel_values'"),
        (for_one_token, "fixed length 1"),
        (without_a_present, "does not just append .* 'past_key_values.0.value'"),
    ],
)
def test_what_cannot_generate_is_refused(change, cause):
    change(model := exported(Family()))
    with pytest.raises(Error, match=cause):
        load_graph(model, generate=True)


def test_angles_that_change_with_every_length_are_refused():
    with pytest.raises(Error, match="dynamic rope scaling"):
        load_graph(exported(Family(), stretching=True), generate=True)


def test_a_branch_that_was_traced_for_one_token_is_refused():
    with pytest.raises(Error, match="no causal mask"):
        load_graph(merged(exported(Family(), causal=None)), generate=True)
