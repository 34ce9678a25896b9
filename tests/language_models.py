"""A seeded language model of one layer, whose tokens are bytes."""

import json

import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.onnx_graphs import normal

START, END, VOCABULARY = 256, 257, 258
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)
_TEXT = """<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>
tiny (int64[batch, new] input_ids, int64[batch, total] attention_mask,
      float[batch, 1, past, 16] past_key, float[batch, 1, past, 16] past_value)
  => (float[batch, new, 258] logits,
      float[batch, 1, total, 16] present_key, float[batch, 1, total, 16] present_value)
  <int64[1] axis = {1}, int64 one = {1}> {
    x = Gather(table, input_ids)
    k = MatMul(x, keys)
    v = MatMul(x, values)
    counts = ReduceSum<keepdims = 0>(attention_mask, axis)
    last = Sub(counts, one)
    lasts = Cast<to = 6>(last)
    sizes = Shape(attention_mask)
    size = Gather(sizes, one)
    whole = Cast<to = 6>(size)
    y, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1>(x, k, v, past_key, past_value, lasts, whole)
    logits = MatMul(y, head)
}"""


def decoder():
    model = onnx.parser.parse_model(_TEXT)
    shapes = {"table": (VOCABULARY, 32), "keys": (32, 16), "values": (32, 16)}
    for seed, (name, shape) in enumerate((shapes | {"head": (32, VOCABULARY)}).items()):
        weight = normal(*shape, seed=seed) * np.float32(0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<s>", "</s>"])
    return made


def save_tokenizer(folder, **config):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer().save(str(folder / "tokenizer.json"))
    usual = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | config))


def last_logits(ids):
    """ONNX Runtime's."""
    empty, tokens = np.zeros((1, 1, 0, 16), "float32"), np.array([ids])
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    session = onnxruntime.InferenceSession(decoder().SerializeToString())
    return session.run(["logits"], inputs | {"past_key": empty, "past_value": empty})[0][0, -1]
