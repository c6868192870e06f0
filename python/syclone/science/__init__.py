"""Scientific applications in Syclone's public names: kernel models, quantum states, EEG."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors. A program gets them from `__getattr__`, below.
    from syclone.science import eeg, quantum
    from syclone.science.falkon import Falkon, FalkonClassifier

__all__ = ["Falkon", "FalkonClassifier", "eeg", "quantum"]


def __getattr__(name: str) -> Any:
    """Each part needs other packages, and so is imported when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'syclone.science' has no attribute '{name}'")
    is_class = name.startswith("Falkon")
    try:
        module = importlib.import_module(f"{__name__}.{'falkon' if is_class else name}")
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs {error.name}: pip install 'syclone[science]'") from error
    return getattr(module, name) if is_class else module
