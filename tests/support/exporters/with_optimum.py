"""Models from Optimum's exporter: python with_optimum.py FOLDER [HUB_NAME TASK]

Without a name, FOLDER/NAME is a tiny random checkpoint, and FOLDER/NAME-onnx an export of it.
Optimum needs an older transformers than the tests have, so it runs in a process of its own.
"""

# ruff: noqa: E402
import sys
from pathlib import Path

# The benchmark may have installed it, and it does not load beside the older packages.
sys.modules["diffusers"] = None

import torch
import transformers
from optimum.exporters.onnx import main_export, onnx_export_from_model
from words import BOS, EOS, PAD, WORDS, save_tokenizer

TOKENS = {"vocab_size": WORDS, "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": PAD}

#: Whisper's own tokens come after the words.
START, ENGLISH, GERMAN, FRENCH, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = range(WORDS - 7, WORDS)


def gpt2():
    config = transformers.GPT2Config(
        **TOKENS, n_embd=64, n_layer=2, n_head=2, n_positions=96, initializer_range=0.15
    )
    return transformers.GPT2LMHeadModel(config)


def t5():
    config = transformers.T5Config(
        **TOKENS,
        **{"d_model": 64, "d_kv": 32, "d_ff": 96, "num_layers": 2, "num_heads": 3},
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=PAD,
        n_positions=64,
    )
    return transformers.T5ForConditionalGeneration(config)


def whisper():
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 96}
    config = transformers.WhisperConfig(
        **TOKENS,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
        d_model=64,
        max_source_positions=100,
        max_target_positions=24,
        decoder_start_token_id=START,
        begin_suppress_tokens=None,
        init_std=0.25,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        **{name: token for name, token in TOKENS.items() if name != "vocab_size"},
        decoder_start_token_id=START,
        max_length=24,
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH, "<|de|>": GERMAN, "<|fr|>": FRENCH},
        task_to_id={"translate": TRANSLATE, "transcribe": TRANSCRIBE},
        no_timestamps_token_id=NO_TIMESTAMPS,
        suppress_tokens=[*range(100, 200), *range(START, WORDS)],
        begin_suppress_tokens=[EOS, *range(3, 60)],
    )
    return model


def export_tiny(folder):
    for make, task in (
        (gpt2, "text-generation"),
        (t5, "text2text-generation"),
        (whisper, "automatic-speech-recognition"),
    ):
        torch.manual_seed(0)
        model, checkpoint = make().eval(), folder / make.__name__
        output = Path(f"{checkpoint}-onnx")
        model.save_pretrained(checkpoint)
        shapes = {"nb_max_frames": 200} if make is whisper else {}
        onnx_export_from_model(
            model, output, task=f"{task}-with-past", do_validation=False, **shapes
        )
        for place in (checkpoint, output):
            save_tokenizer(place, START)
            if make is whisper:
                transformers.WhisperFeatureExtractor(chunk_length=2).save_pretrained(place)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        main_export(sys.argv[2], sys.argv[1], task=sys.argv[3], do_validation=False)
    else:
        export_tiny(Path(sys.argv[1]))
