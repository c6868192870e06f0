"""Runs a model in ONNX Runtime on Syclone's provider, with ONNX Runtime's own calls."""

from pathlib import Path

import numpy as np
import onnxruntime

import syclone.ort

MODEL = Path(__file__).with_name("shapes.onnx")


def main() -> None:
    # `syclone.ort.session(MODEL)` does these steps.
    onnxruntime.register_execution_provider_library("syclone", syclone.ort.library_path())
    entries = [
        each for each in onnxruntime.get_ep_devices() if each.ep_name == syclone.ort.PROVIDER
    ]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(entries, {"device": "auto", "precision": "fp32"})
    session = onnxruntime.InferenceSession(MODEL, options, enable_fallback=False)

    (port,) = session.get_inputs()
    feeds = {port.name: np.random.default_rng(0).random((4, *port.shape[1:]), np.float32)}
    ours, theirs = (
        each.run(None, feeds)[0] for each in (session, onnxruntime.InferenceSession(MODEL))
    )
    print(
        f"{session.get_providers()[0]} differs from the CPU provider "
        f"by {np.abs(ours - theirs).max():.1e}"
    )


if __name__ == "__main__":
    main()
