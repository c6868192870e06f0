"""llama.cpp as a peer, through its own `llama-bench`."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers


def write_gguf(name: str, path: Path) -> None:
    """Writes a Llama from the hub with all its matrices in Q4_0, the fastest 4-bit format."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        kind = gguf.GGMLQuantizationType["Q4_0" if weight.dim() == 2 else "F32"]
        data = gguf.quantize(np.asarray(weight.detach()), kind)
        writer.add_tensor(names[key.removesuffix(".weight")] + ".weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class LlamaBench:
    program: Path
    model: Path
    threads: int

    def _best(self, *arguments: object) -> float:
        """With and without its fused attention, whichever is faster."""
        command = [self.program, "-m", self.model, "-t", self.threads, "-fa", "0,1", "-o", "json"]
        done = subprocess.run([*map(str, [*command, *arguments])], capture_output=True, check=True)
        return min(float(np.median(run["samples_ns"])) for run in json.loads(done.stdout)) * 1e-9

    def seconds(self, prompt: int, tokens: int) -> tuple[float, float]:
        """Of the prompt, and of each token after it."""
        after = self._best("-p", 0, "-d", prompt, "-n", tokens, "-r", 3)
        return self._best("-p", prompt, "-n", 0, "-r", 1 if prompt > 500 else 3), after / tokens
