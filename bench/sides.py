"""The runtimes that are compared, each set up as its own documentation advises for latency."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from torch._inductor.compile_fx import compile_fx
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import syclone
from bench.models import Feeds

TORCH_TYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


@dataclass(frozen=True)
class Case:
    """One model with one batch of inputs, which lie on the host."""

    module: torch.nn.Module
    path: Path
    feeds: Feeds
    device: str
    threads: int
    precision: str
    claim_device: Callable[[], object] = lambda: None  #: Waits until no other job is timed.


#: Runs a case once, and gives its output. On a GPU it only submits the work.
Run = Callable[[], object]


def syclone_on_host(case: Case) -> Run:
    session = syclone.Session(case.path, case.device, case.threads, case.precision)
    feeds = {name: tensor.numpy() for name, tensor in case.feeds.items()}
    return lambda: session.run(None, feeds)[0]


def onnxruntime_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnxruntime_on_cpu(case: Case) -> Run:
    session = onnxruntime_session(case.path, case.threads)
    feeds = {name: tensor.numpy() for name, tensor in case.feeds.items()}
    return lambda: session.run(None, feeds)[0]


def as_written(case: Case) -> object:
    """The output of the file's own nodes, none of them fused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.path, options, providers=["CPUExecutionProvider"])
    return session.run(None, {name: tensor.numpy() for name, tensor in case.feeds.items()})[0]


def openvino_on_cpu(case: Case) -> Run:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": case.threads,
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than the others.
    }
    request = openvino.Core().compile_model(case.path, "CPU", settings).create_infer_request()
    feeds = {name: tensor.numpy() for name, tensor in case.feeds.items()}
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def _drop_attention_masks(module: torch.nn.Module) -> None:
    """While a graph is captured, transformers makes masks that rule out its fastest kernels."""
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    for part in module.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config._attn_implementation = "unmasked"


def _compile_and_claim(case: Case, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    """Inductor. The first run picks kernels by timing them, and needs a quiet GPU."""
    compiled = compile_fx(graph, inputs)
    case.claim_device()
    return compiled


def _place(case: Case, device: str, dtype: torch.dtype, *, compiled: bool = False) -> Run:
    """Gives PyTorch its fastest layout, channels last, with the inputs already converted."""
    module = copy.deepcopy(case.module).to(device, dtype).requires_grad_(False)
    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device != "cpu" and "attention_mask" not in case.feeds:
        _drop_attention_masks(module)
    if compiled:
        torch.compiler.reset()
        torch._inductor.config.freezing = True
        module.compile(dynamic=False, backend=partial(_compile_and_claim, case))
    inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in case.feeds.values()]
    if inputs[0].ndim == 4:
        inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)

    def forward() -> object:
        with torch.no_grad() if compiled else torch.inference_mode():
            outputs = module(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    return forward


def pytorch_on_cpu(case: Case) -> Run:
    torch.set_num_threads(case.threads)
    return _place(case, "cpu", torch.float32)


def set_up_pytorch(precision: str) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


def pytorch_on_gpu(case: Case, precision: str, *, compiled: bool = False) -> Run:
    set_up_pytorch(precision)
    return _place(case, case.device, TORCH_TYPES[precision], compiled=compiled)


def reference_on_gpu(case: Case) -> object:
    """Runs once in fp32, and so does not search for fast kernels."""
    set_up_pytorch("fp32")
    torch.backends.cudnn.benchmark = False
    return _place(case, case.device, torch.float32)()


def capture(forward: Run) -> Run:
    """Replays what PyTorch does as a CUDA graph."""
    for _ in range(3):
        forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward()

    def replay(_alive: Run = forward) -> object:
        graph.replay()
        return output

    return replay


def pytorch_as_graph(case: Case, *, compiled: bool = False) -> Run:
    if not compiled:
        case.claim_device()
    return capture(pytorch_on_gpu(case, case.precision, compiled=compiled))


def in_place(session: syclone.Session, feeds: dict[str, syclone.Tensor]) -> Run:
    """Writes the first output to the same tensor each time, on PyTorch's stream."""
    out = {session.get_outputs()[0].name: session.run(None, feeds)[0]}
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: session.run(None, feeds, out=out, stream=stream)[0]


def syclone_on_gpu(case: Case) -> Run:
    """Reads the model's own fp32 inputs, and writes its fp32 output, in place on the device."""
    session = syclone.Session(case.path, case.device, precision=case.precision)
    return in_place(session, {k: syclone.to_device(x, case.device) for k, x in case.feeds.items()})


def copy_on_gpu(case: Case) -> Run:
    """The floor of an element-wise chain: copying its largest input."""
    source = max(case.feeds.values(), key=torch.numel).to(case.device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


CPU_PEERS = {
    "onnxruntime": onnxruntime_on_cpu,
    "openvino": openvino_on_cpu,
    "pytorch": pytorch_on_cpu,
}

GPU_PEERS: dict[str, Callable[[Case], Run]] = {
    "eager": pytorch_as_graph,
    "torch.compile": partial(pytorch_as_graph, compiled=True),
}
