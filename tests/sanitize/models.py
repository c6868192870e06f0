"""Writes models for the sanitizers: python tests/sanitize/models.py FOLDER

FOLDER/seeds gets ONNX's node tests, with their short lists built in so that the fuzzer can change
them. FOLDER/threads gets one model for each way in which a session runs.
"""

import sys
from pathlib import Path

import onnx

HEADER = '<ir_version: 10, opset_import: ["": 20]>'
WAYS = {
    "graph": """main (float[n, 64] x) => (float y) {
        shape = Constant<value_ints = [64, 640]>()
        w = ConstantOfShape<value = float[1] {0.5}>(shape)
        product = MatMul(x, w)
        y = Softmax(product) }""",
    "segments": "main (float[n] x) => (int64 y) { places = NonZero(x)  y = Neg(places) }",
    "loop": """main (int64 count, float[n] x) => (float y) {
        y = Loop(count, "", x) <body = body (int64 i, bool go, float v) => (bool go, float w) {
            w = Add(v, x) }> }""",
}


def write_seeds(folder):
    for case in (Path(onnx.__path__[0]) / "backend/test/data/node").iterdir():
        model = onnx.load(case / "model.onnx")
        for index, declared in reversed(list(enumerate(model.graph.input))):
            file = case / "test_data_set_0" / f"input_{index}.pb"
            if index and declared.type.HasField("tensor_type") and file.stat().st_size < 100:
                model.graph.initializer.append(onnx.load_tensor(file))
                del model.graph.input[index]
        if model.ByteSize() < 4000:
            onnx.save(model, folder / case.name, format="protobuf")


if __name__ == "__main__":
    seeds, threads = (Path(sys.argv[1], name) for name in ("seeds", "threads"))
    seeds.mkdir(parents=True, exist_ok=True)
    threads.mkdir(exist_ok=True)
    write_seeds(seeds)
    for name, text in WAYS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), threads / f"{name}.onnx")
