"""Times GPT-2's greedy generation through `Session.state`, with planning and Python included.

Every token's logits are checked against those that PyTorch gives for the whole text.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

import syclone
from bench import measure, models, sides
from bench.models import architectures

LINKS = {f"present.{index}": f"past.{index}" for index in range(24)}
PROMPT_TOKENS = 8


def export(step: torch.nn.Module, path: Path) -> None:
    example = (torch.randint(1, 50000, (1, 3)), *(torch.randn(1, 12, 5, 64) for _ in LINKS))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            step,
            example,
            path,
            input_names=["input_ids", *LINKS.values()],
            output_names=["logits", *LINKS],
            dynamic_shapes=({1: "tokens"}, ({2: "past"},) * len(LINKS)),
            opset_version=18,
            verbose=False,
        )


def generate(session: syclone.Session, text: list[int], count: int) -> tuple[float, torch.Tensor]:
    """Adds to `text`. Gives the seconds for each new token, and the logits that chose them."""
    state, ids = session.state(LINKS), np.array([text])
    kept = np.ones([count, 50257], np.float32)
    start = time.perf_counter()
    for row in kept:
        row[:] = session.run(["logits"], {"input_ids": ids}, state=state)[0][0, -1]
        text.append(int(row.argmax()))
        ids = np.array([text[-1:]])
    return (time.perf_counter() - start) / count, torch.from_numpy(kept)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generate", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=sides.TORCH_TYPES, default="fp16")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exported model")
    options = parser.parse_args()

    step = models.build("gpt2").module
    with tempfile.TemporaryDirectory() as folder:
        path = Path(options.exports or folder, "gpt2-generation.onnx")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            export(step, path)
        graph = syclone.Graph(path)
    whole = architectures.Prompt(step.get_submodule("decoder"))
    peer_device = "cuda" if options.device.startswith("cuda") else "cpu"

    def ask_pytorch(text: list[int], precision: str) -> torch.Tensor:
        case = sides.Case(whole, path, {"ids": torch.tensor([text[:-1]])}, peer_device, 1, "fp32")
        logits = from_dlpack(sides.pytorch_on_gpu(case, precision)())
        return logits[0, PROMPT_TOKENS - 1 :].cpu().double()

    times, all_right = [], True
    for _ in range(options.rounds):
        # A new session has no plans. Two tokens have it prepare the weights.
        with syclone.Session(graph, options.device, precision=options.precision) as session:
            generate(session, [1, 2], 2)
            text = torch.randint(1, 50000, (PROMPT_TOKENS,)).tolist()
            seconds, logits = generate(session, text, options.tokens)
        reference = ask_pytorch(text, "fp32")
        error = measure.relative_error(logits, reference)
        peer_error = measure.relative_error(ask_pytorch(text, options.precision), reference)
        all_right &= error < measure.bound(peer_error)
        times.append(seconds * 1e3)
    spread = measure.Spread.of(times)
    print(
        f"{spread.median:.3f} ms a token ({spread.p10:.3f} to {spread.p90:.3f}); "
        f"error {error:.1e}, and PyTorch's {peer_error:.1e}{'' if all_right else '  WRONG'}"
    )
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
