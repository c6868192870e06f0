"""Tiny models of text, in folders with a tokenizer."""

import json

import numpy as np
import onnx
from tokenizers import processors

from exporters.words import BOS, EOS, WORDS, byte_level

_ENCODER = """<ir_version: 10, opset_import: ["": 21]>
main (int64[batch, {0}] input_ids, int64[batch, {0}] attention_mask,
      int64[batch, {0}] token_type_ids) => (float[batch, {0}, 16] last_hidden_state) {{
    x = Gather(words, input_ids)
    t = Gather(types, token_type_ids)
    sum = Add(x, t)
    mask = Cast<to = 1>(attention_mask)
    last = Constant<value_ints = [2]>()
    column = Unsqueeze(mask, last)
    masked = Mul(sum, column)
    last_hidden_state = Tanh(masked) }}"""


def save_encoder(folder, length="length"):
    """It takes 40 tokens at most, and marks the two texts of a pair as BERT does."""
    folder.mkdir(parents=True)
    model, rng = onnx.parser.parse_model(_ENCODER.format(length)), np.random.default_rng(0)
    for name, rows in ("words", WORDS), ("types", 2):
        weight = np.float32(rng.standard_normal([rows, 16]) / 4)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, folder / "model.onnx")
    tokenizer = byte_level()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", BOS), ("</s>", EOS)]
    )
    tokenizer.enable_truncation(5)  # As its last user may have left it.
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"pad_token": "<pad>", "model_max_length": 40}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    (folder / "config.json").write_text('{"max_position_embeddings": 42}')
    return folder


def reviews(count=60):
    """Texts of many lengths, whose letters tell their class."""
    rng, letters = np.random.default_rng(0), {"bad": "xyz", "good": "klm", "so so": "789"}
    labels = [list(letters)[index % 3] for index in range(count)]
    return [("".join(rng.choice(list(letters[x]), rng.integers(3, 38))), x) for x in labels]


def save_reviews(path, rows):
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    return path
