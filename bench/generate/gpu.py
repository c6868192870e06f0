"""Times a decoder's tokens and prompts on an NVIDIA GPU, against a graph of PyTorch in fp16.

The logits of each case's first tokens are checked against PyTorch's in fp32.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import syclone
from bench import measure
from bench.generate import decoder, pytorch
from bench.generate.sides import first_logits, seconds_per_token

TOKENS = 128


@dataclass(frozen=True)
class Case:
    batch: int
    prompt: int
    times_prompt: bool = False


CASES = {
    "token": Case(1, 32),
    "batch": Case(16, 32),
    "long": Case(1, 4000),
    "prompt": Case(1, 2048, True),
}


def _seconds(run: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _errors(model: decoder.Decoder, ours: syclone.Generator, ids: torch.Tensor) -> list[float]:
    """Syclone's and those of PyTorch in fp16, for the first and the third token."""
    tokens, logits = first_logits(ours, ids.tolist(), 3)
    texts = [ids, torch.cat([ids, torch.tensor(tokens[:2], device=ids.device).T], 1)]

    def ask(dtype: torch.dtype) -> torch.Tensor:
        steps = (
            pytorch.Step(model, len(text), text.shape[1], dtype, False)(text) for text in texts
        )
        return torch.stack(list(steps)).cpu().double()

    reference = ask(torch.float32)
    found = [torch.from_numpy(logits[[0, 2]]), ask(torch.float16)]
    return [measure.relative_error(each, reference) for each in found]


def _state_seconds(session: syclone.Session, sizes: decoder.Sizes, ids: np.ndarray) -> float:
    """A token through `Session.state`, with its logits on the host."""
    state, past, times = session.state(decoder.cache_links(sizes)), 0, []
    for _ in range(TOKENS):
        past += ids.shape[1]
        feeds = {"input_ids": ids, "attention_mask": np.ones((len(ids), past), np.int64)}
        start = time.perf_counter()
        session.run(["logits"], feeds, state=state)
        times.append(time.perf_counter() - start)
        ids = ids[:, -1:]
    return float(np.median(times))


def _queued_state_seconds(session: syclone.Session, sizes: decoder.Sizes) -> float:
    """The same on a stream, where the host prepares a token while the one before it runs."""
    state, stream = session.state(decoder.cache_links(sizes)), torch.cuda.current_stream()
    ids = syclone.to_device(np.ones((1, 1), np.int64), "cuda")

    def run(lengths: range) -> None:
        for length in lengths:
            feeds = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)}
            session.run(["logits"], feeds, state=state, stream=stream)

    run(range(1, 33))
    return _seconds(lambda: run(range(33, 97))) / 64


def _used_bytes() -> int:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def _open(path: Path, sizes: decoder.Sizes) -> syclone.Generator:
    before = _used_bytes()
    generator = syclone.Generator(path, "cuda")
    generator.generate(list(range(1, 256)), 1)
    cache = 512 * sizes.layers * sizes.shared_heads * sizes.depth * 4
    file = path.with_suffix(".onnx.data").stat().st_size
    share = (_used_bytes() - before - cache) / file
    print(f"  {file / 1e6:.0f} MB in the file, and {share:.2f} times that on the device")
    return generator


def _run_case(
    name: str, model: decoder.Decoder, sides: dict[str, syclone.Generator], peer_kind: str
) -> bool:
    case, all_right, has_peer = CASES[name], True, peer_kind != "none"
    ids = torch.randint(model.sizes.words, (case.batch, case.prompt), device="cuda")
    # A prompt that begins as the last one did would be taken from the cache.
    prompts = itertools.cycle([ids.tolist(), ids.flip(1).tolist()])

    def time_ours(ours: syclone.Generator) -> float:
        prompt = next(prompts)
        if case.times_prompt:
            return _seconds(lambda: ours.generate(prompt, 1))
        return seconds_per_token(ours.stream(prompt, TOKENS + 1))

    peer: Callable[[], object] = torch.cuda.synchronize
    if has_peer:
        torch.compiler.reset()
        peer = (
            pytorch.prompt_runner(model, ids, peer_kind != "eager")
            if case.times_prompt
            else pytorch.token_runner(model, ids, TOKENS, peer_kind != "eager")
        )
    for form, ours in sides.items():
        count = 1 if case.times_prompt else TOKENS
        rounds = [(time_ours(ours), _seconds(peer) / count) for _ in range(9)][2:]
        own, theirs = map(list, zip(*rounds, strict=True))
        error, peer_error = _errors(model, ours, ids)
        is_right = error < measure.bound(peer_error)
        all_right &= is_right
        versus = f"PyTorch {np.median(theirs) * 1e3:.3f} ms  {measure.speed(own, theirs)}; "
        print(
            f"  {name:7}{form:6}{np.median(own) * 1e3:7.3f} ms  {versus if has_peer else ''}"
            f"error {error:.1e}, and PyTorch's {peer_error:.1e}{'' if is_right else '  WRONG'}",
            flush=True,
        )
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generate.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=decoder.SIZES, default=["llama"])
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "state"], default=[*CASES, "state"])
    parser.add_argument(
        "--peer", choices=("torch.compile", "eager", "none"), default="torch.compile"
    )
    options = parser.parse_args()

    all_right = True
    for name in options.models:
        print(name)
        model, sides = decoder.Decoder(decoder.SIZES[name], "cuda"), {}
        for form in ("fp16", "4-bit"):
            with tempfile.TemporaryDirectory() as folder:
                path = decoder.write(model, Path(folder), form == "4-bit")
                sides[form] = _open(path, model.sizes)
                if "state" in options.cases:
                    with syclone.Session(path, "cuda") as session:
                        seconds = _state_seconds(session, model.sizes, np.arange(32)[None])
                        queued = _queued_state_seconds(session, model.sizes)
                    print(f"  state  {form:6}{seconds * 1e3:7.3f} ms, {queued * 1e3:.3f} queued")
        for case in options.cases:
            all_right &= case == "state" or _run_case(case, model, sides, options.peer)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
