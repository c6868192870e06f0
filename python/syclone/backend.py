"""ONNX's backend interface. It needs the `onnx` package.

A device is "CPU" or "CUDA[:N]" as ONNX names them, or any of Syclone's own names.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from syclone._core import Error, InputError
from syclone.device import devices
from syclone.graph import Model
from syclone.session import Session

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """A model that is ready to run, as `prepare` gives it."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in the model's order, or alone if there is one."""
        if not isinstance(inputs, Mapping):
            names = [info.name for info in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise InputError(f"got {len(values)} inputs: expected {len(names)}, {names}")
            inputs = dict(zip(names, values, strict=True))
        feeds = {name: _from_proto(value) for name, value in inputs.items()}
        outputs = [info.name for info in self.session.get_outputs()]
        return base.namedtupledict("Outputs", outputs)(*self.session.run(None, feeds, **kwargs))


def _from_proto(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def supports_device(device: str) -> bool:
    """Whether this machine has the device."""
    names = {str(found) for found in devices()}
    return not names.isdisjoint({device.lower(), f"{device.lower()}:0"})


def is_compatible(model: Model, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the model can be opened on the device."""
    try:
        prepare(model, device, **kwargs)
    except Error:
        return False
    return True


def prepare(model: Model, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    """Compiles a model. Of the options that ONNX passes, it uses `threads` and `precision`."""
    options = {name: kwargs[name] for name in ("threads", "precision") if name in kwargs}
    return PreparedModel(Session(model, str(device).lower(), **options))


def run_model(model: Model, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepares the model, and runs it once."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node on an array for each input that it names, at `opset_version` or the newest."""
    feeds = dict(zip(filter(None, node.input), inputs, strict=True))
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", declared, outputs),
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    return run_model(model, feeds, device, **kwargs)
