"""Times a 4-bit model's prompts and tokens on the CPU, against onnxruntime-genai and llama.cpp.

The logits after each prompt are checked against ONNX Runtime's with float activations.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_genai as genai
import torch

import syclone
from bench import measure
from bench.generate import llama_cpp
from bench.generate.sides import first_logits
from bench.sides import onnxruntime_session

TOKENS = 48
_TEXT = Path(__file__).parents[2] / "docs" / "architecture.md"


def _time(steps: Callable[[], Iterator[object]]) -> tuple[float, float]:
    """The seconds up to the first token, and of each later one."""
    time.sleep(0.3)  # The last side's threads stop spinning.
    start = time.perf_counter()
    times = [time.perf_counter() for _ in steps()]
    return times[0] - start, (times[-1] - times[0]) / (len(times) - 1)


def _our_steps(ours: syclone.Generator, ids: list[int]) -> Iterator[object]:
    options = syclone._core.GenerateOptions()  # It has no stop tokens.
    options.max_new_tokens = TOKENS + 1
    return iter(ours._model.decoder.start([ids], options).next, [])


def _open_genai(folder: Path, threads: int) -> genai.Model:
    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    return genai.Model(config)


def _start_genai(model: genai.Model, ids: list[int]) -> genai.Generator:
    parameters, length = genai.GeneratorParams(model), len(ids) + TOKENS + 1
    parameters.set_search_options(max_length=length, min_length=length)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.array(ids, np.int32))
    return generator


def _genai_steps(model: genai.Model, ids: list[int]) -> Iterator[object]:
    generator = _start_genai(model, ids)
    while not generator.is_done():
        yield generator.generate_next_token()


def _exact_logits(folder: Path, ids: list[int], threads: int) -> torch.Tensor:
    model = onnx.load(folder / "model.onnx")
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    session = onnxruntime_session(model.SerializeToString(), threads)
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros([1, decoder["num_key_value_heads"], 0, decoder["head_size"]], np.float32)
    feeds: dict[str, np.ndarray] = {
        port.name: empty for port in session.get_inputs() if "past" in port.name
    }
    feeds |= {"input_ids": np.array([ids]), "attention_mask": np.ones([1, len(ids)], np.int64)}
    return torch.from_numpy(session.run(["logits"], feeds)[0][0, -1]).double()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generate.cpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="what onnxruntime-genai's builder wrote")
    parser.add_argument(
        "--source", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the same model on the hub"
    )
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's program")
    parser.add_argument("--prompts", type=int, nargs="+", default=[100, 1800])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    ours = syclone.Generator(options.folder, "cpu", threads=options.threads)
    theirs = _open_genai(options.folder, options.threads)
    text = genai.Tokenizer(theirs).encode(_TEXT.read_text()).tolist()
    all_right = True
    with tempfile.TemporaryDirectory() as scratch:
        llama = llama_cpp.LlamaBench(
            options.llama_bench, Path(scratch, "model.gguf"), options.threads
        )
        if options.llama_bench:
            llama_cpp.write_gguf(options.source, llama.model)
        for length in options.prompts:
            sides: dict[str, Callable[[list[int]], tuple[float, float]]] = {
                "Syclone": lambda ids: _time(lambda: _our_steps(ours, ids)),
                "ONNX Runtime": lambda ids: _time(lambda: _genai_steps(theirs, ids)),
            }
            if options.llama_bench:
                sides["llama.cpp"] = lambda ids: llama.seconds(len(ids), TOKENS)
            # Each prompt starts elsewhere, so that none is found in the cache.
            ids, *prompts = (text[start : start + length] for start in range(options.rounds + 1))
            exact = _exact_logits(options.folder, ids, options.threads)
            error = measure.relative_error(first_logits(ours, [ids], 1)[1][0, 0], exact)
            peer_error = measure.relative_error(
                _start_genai(theirs, ids).get_logits().ravel(), exact
            )
            all_right &= error < measure.bound(peer_error)
            print(f"{length} tokens: error {error:.1e}, and ONNX Runtime's {peer_error:.1e}")
            times = np.array([[side(ids) for side in sides.values()] for ids in prompts])
            for part, (own, *peers) in zip(("prompt", "token"), times.T.tolist(), strict=True):
                print(f"  {part:7}{np.median(own) * 1e3:8.2f} ms", end="")
                for name, peer in zip(list(sides)[1:], peers, strict=True):
                    print(
                        f"  {name} {np.median(peer) * 1e3:.2f} ms {measure.speed(own, peer)}",
                        end="",
                    )
                print(flush=True)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
