"""Times Whisper on up to 30 seconds of English on the CPU, against ONNX Runtime.

Both decode greedily, and must give the same text. The peer's time leaves out the spectrogram.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import transformers

import syclone
from bench import measure
from bench.sides import onnxruntime_session
from syclone.generation import audio


class Peer:
    """Optimum's encoder and merged decoder, whose caches pass from run to run without a copy."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.encoder = onnxruntime_session(folder / "encoder_model.onnx", threads)
        self.decoder = onnxruntime_session(folder / "decoder_model_merged.onnx", threads)
        self.config = transformers.GenerationConfig.from_pretrained(folder)

    def transcribe(self, features: np.ndarray) -> list[int]:
        config = self.config
        start = [config.decoder_start_token_id, config.lang_to_id["<|en|>"]]
        feeds = {
            "input_ids": np.array(
                [[*start, config.task_to_id["transcribe"], config.no_timestamps_token_id]]
            ),
            "encoder_hidden_states": self.encoder.run(None, {"input_features": features})[0],
            "use_cache_branch": np.array([False]),
        }
        for port in self.decoder.get_inputs():
            if port.name.startswith("past"):
                feeds[port.name] = np.zeros([1, port.shape[1], 0, port.shape[3]], np.float32)
        names = [port.name for port in self.decoder.get_outputs()]
        tokens: list[int] = []
        while True:
            logits, *presents = self.decoder.run(names, feeds)
            scores = logits[0, -1]
            scores[
                config.suppress_tokens + ([] if tokens else config.begin_suppress_tokens)
            ] = -np.inf
            tokens.append(int(scores.argmax()))
            if tokens[-1] == config.eos_token_id or len(tokens) + 4 == config.max_length:
                return tokens
            for name, present in zip(names[1:], presents, strict=True):
                feeds[name.replace("present", "past_key_values")] = present
            feeds |= {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([True])}
            names = [name for name in names if ".encoder." not in name]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generate.whisper", description=__doc__)
    parser.add_argument("folder", type=Path, help="what Optimum's exporter wrote")
    parser.add_argument("recording", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    ours = syclone.Generator(options.folder, "cpu", threads=options.threads)
    peer = Peer(options.folder, options.threads)
    processor = transformers.WhisperProcessor.from_pretrained(options.folder)
    sound = audio.read(options.recording, None, 16000)[: 30 * 16000]
    features = processor(sound, sampling_rate=16000, return_tensors="np").input_features
    tokens = peer.transcribe(features)
    is_right = (
        ours.transcribe(sound, 16000, language="en") == processor.decode(tokens, True).lstrip()
    )
    sides = {
        "ours": lambda: ours.transcribe(sound, 16000, language="en"),
        "theirs": lambda: peer.transcribe(features),
    }
    own, theirs = measure.take_turns(sides, measure.time_on_host, 3, 0).values()
    print(
        f"{len(sound) / 16000:.0f} s and {len(tokens)} tokens: {np.median(own) * 1e3:.0f} ms, "
        f"ONNX Runtime {np.median(theirs) * 1e3:.0f} ms  {measure.speed(own, theirs)}"
        f"{'' if is_right else '  WRONG'}"
    )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
