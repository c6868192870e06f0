"""A decoder whose logits are a table's row for the last token, so that tests script its words."""

import itertools
import json

import numpy as np
import onnx

from exporters.words import BOS, EOS, TEMPLATE, WORDS, byte_level

TOKENIZER = byte_level()

_DECODER = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
main (int64[batch_size, sequence_length] input_ids,
      int64[batch_size, total_sequence_length] attention_mask,
      float[batch_size, 1, past_sequence_length, 16] "past_key_values.0.key",
      float[batch_size, 1, past_sequence_length, 16] "past_key_values.0.value")
  => (float[batch_size, sequence_length, {WORDS}] logits,
      float[batch_size, 1, total_sequence_length, 16] "present.0.key",
      float[batch_size, 1, total_sequence_length, 16] "present.0.value")
  <int64[1] axes = {{1}}, int64[1] ones = {{1}}, int64 one = {{1}}> {{
    counts = ReduceSum<keepdims = 0>(attention_mask, axes)
    last = Sub(counts, ones)
    lengths = Cast<to = 6>(last)
    shape = Shape(attention_mask)
    width = Gather(shape, one)
    total = Cast<to = 6>(width)
    x = Gather(identity, input_ids)
    q = MatMul(x, down)
    mixed, "present.0.key", "present.0.value" =
      com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        q, q, q, "past_key_values.0.key", "past_key_values.0.value", lengths, total)
    nothing = MatMul(mixed, up)
    hidden = Add(x, nothing)
    logits = MatMul(hidden, table) }}"""


def decoder(table):
    model = onnx.parser.parse_model(_DECODER)
    weights = {
        "identity": np.eye(WORDS),
        "down": np.random.default_rng(0).standard_normal([WORDS, 16]),
        "up": np.zeros([16, WORDS]),
        "table": table,
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(array), name) for name, array in weights.items()
    )
    return model


def chains(*scripts):
    """A table in which each script's tokens follow each other, and all else ends the text."""
    table = np.zeros([WORDS, WORDS])
    table[:, EOS] = 1
    for script in scripts:
        for token, following in itertools.pairwise(script):
            assert table[token].max() == 1, "a token can have only one successor"
            table[token, following] = 50
    return table


def ids_of(text):
    return TOKENIZER.encode(text).ids


def save_folder(folder, *scripts, context=128):
    """Writes a model that goes on with each of these texts, laid out as onnxruntime-genai does."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(decoder(chains(*map(ids_of, scripts))), folder / "model.onnx")
    TOKENIZER.save(str(folder / "tokenizer.json"))
    model = {"context_length": context, "eos_token_id": EOS, "decoder": {"filename": "model.onnx"}}
    names = {"bos_token": TOKENIZER.id_to_token(BOS), "eos_token": TOKENIZER.id_to_token(EOS)}
    (folder / "genai_config.json").write_text(json.dumps({"model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
