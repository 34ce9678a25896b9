"""The exported decoder, beside Python's."""

import subprocess
from ctypes import CDLL, byref, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper, parser

import tunewell
from tests.compiler.export.c_programs import build
from tests.compiler.generation import language_models as models
from tests.onnx_graphs import assert_close

pytestmark = pytest.mark.slow

DECODER = """
<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
g (int64[1, new] input_ids, int64[1, all] attention_mask,
   float[1, 1, old, 8] past_key, float[1, 1, old, 8] past_value)
    => (float[1, new, 8] logits, float[1, 1, all, 8] key, float[1, 1, all, 8] value)
<int64[1] one = {1}> {
    size = Shape<start = 1>(attention_mask)
    last = Sub(size, one)
    lasts = Cast<to = 6>(last)
    total = Cast<to = 6>(size)
    x = Gather(table, input_ids)
    logits, key, value = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        x, x, x, past_key, past_value, lasts, total)
}
"""


def test_c_decoders_give_pythons_logits_and_refuse_without_changing(tmp_path):
    model, rng = parser.parse_model(DECODER), np.random.default_rng(0)
    table = rng.standard_normal((8, 8), "float32") / 2
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    program = tunewell.compile(model, db=":memory:", threads=1, generate=True)
    program.export(tmp_path, "lm")
    (ids := rng.integers(8, size=300)).tofile(tmp_path / "ids.bin")
    source = Path(__file__).with_name("decode.c")
    main = build(tmp_path, source, tmp_path / "liblm.so", f"-Wl,-rpath,{tmp_path}")
    written = subprocess.check_output([main], cwd=tmp_path)

    one, other = (tunewell.Decoder(program, 300) for _ in range(2))
    expected = [one.feed(ids[:5]), other.feed(ids[7:135]), one.feed(ids[5:6])]
    one.rewind(3)
    other.rewind(0)
    expected += [one.feed(ids[1:298]), other.feed(ids)]
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(np.frombuffer(written, "float32"), np.concatenate(expected))


def test_a_c_decoder_fills_its_cache_again_when_its_angles_change(tmp_path):
    model = models.genai(models.Family(turned=16, long_after=160))
    program = tunewell.compile(model, generate=True, dims=models.ONE_SIZE, threads=1)
    program.export(tmp_path, "lm")
    library, handle, decoder = CDLL(tmp_path / "liblm.so"), c_void_p(), c_void_p()
    assert not library.lm_open(bytes(tmp_path / "lm.weights"), 1, byref(handle))
    assert not library.lm_decoder_open(handle, c_int64(200), byref(decoder))
    ids, expected = np.arange(200) % models.VOCABULARY, models.reference(model)
    logits = np.empty(models.VOCABULARY, "float32")
    for start, end in (0, 160), (160, 161), (161, 163), (30, 31):
        assert not library.lm_decoder_rewind(decoder, c_int64(start))
        given = ids[start:end].ctypes, c_int64(end - start), logits.ctypes
        assert not library.lm_decoder_feed(decoder, *given)
        assert_close([logits], [expected(ids[:end])])
    library.lm_decoder_close(decoder)
    library.lm_close(handle)


def test_other_programs_get_no_decoder(tmp_path):
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    tunewell.compile(model, db=":memory:").export(tmp_path)
    for file in "model.h", "model.o":
        assert b"decoder" not in (tmp_path / file).read_bytes()
