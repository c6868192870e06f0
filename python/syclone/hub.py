"""Models on the Hugging Face hub, named "hf:OWNER/NAME[/FILE]"."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from syclone import _core
from syclone._core import Error, ModelError

PREFIX = "hf:"
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")


def _choose_model(files: Sequence[str]) -> str:
    models = [name for name in files if name.endswith(".onnx")]
    usual = [name for name in _USUAL_FILES if name in models]
    if usual or len(models) == 1:
        return (usual or models)[0]
    if not models:
        raise ModelError("it has no ONNX file: export the model first, as with torch.onnx.export")
    raise ModelError(f"it has several ONNX files: add one of {', '.join(models)} to its name")


def _cached_snapshot(repository: str) -> Path | None:
    import huggingface_hub

    for cached in huggingface_hub.scan_cache_dir().repos:
        if cached.repo_id == repository and "main" in cached.refs:
            return Path(cached.refs["main"].snapshot_path)
    return None


def _list_files(repository: str) -> tuple[list[str], bool]:
    """Lists the files on the hub, or else those in the cache. Also says whether it is the cache."""
    import huggingface_hub

    try:
        return huggingface_hub.list_repo_files(repository), False
    except Exception:
        snapshot = Path(huggingface_hub.constants.HF_HUB_CACHE).exists() and _cached_snapshot(
            repository
        )
        if not snapshot:
            raise
        return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")], True


def _external_files(path: Path) -> list[str]:
    try:
        return _core.external_files(path)
    except Error:
        if path.suffix.lower() == ".onnx":
            raise
        return []  # Other files, such as a tokenizer, have none.


def download(name: str) -> Path:
    """Fetches a file and its external data into the hub's cache, and returns the file's path.

    Without FILE, it is the repository's ONNX model. Where the hub cannot be reached, an earlier
    download serves.
    """
    parts = name.removeprefix(PREFIX).split("/", 2)
    if len(parts) < 2 or not all(parts):
        raise ModelError(f"'{name}' names no model: expected hf:OWNER/NAME or hf:OWNER/NAME/FILE")
    try:
        import huggingface_hub
    except ImportError:
        raise Error(f"'{name}' needs the hub's client: pip install huggingface_hub") from None

    repository = "/".join(parts[:2])
    try:
        files, offline = _list_files(repository)
        wanted = parts[2] if len(parts) == 3 else _choose_model(files)
        path = Path(huggingface_hub.hf_hub_download(repository, wanted, local_files_only=offline))
        # The branch may move on between two downloads.
        commit = path.parents[len(PurePosixPath(wanted).parts) - 1].name
        for location in _external_files(path):
            file = str(PurePosixPath(wanted).parent / location)
            if file not in files:
                place = "the cache, and the hub cannot be reached" if offline else "the repository"
                raise ModelError(f"its external data {file!r} is not in {place}")
            huggingface_hub.hf_hub_download(
                repository, file, revision=commit, local_files_only=offline
            )
    except Exception as error:  # The client raises its own errors, and its HTTP library's.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"cannot get '{name}' from the Hugging Face hub: {reason}") from error
    return path
