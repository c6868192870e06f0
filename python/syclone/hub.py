"""Models on the Hugging Face hub, named "hf:OWNER/NAME[/FILE]"."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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


class Repository:
    """The files of the repository that a name points to. `file` is the name's FILE, or empty.

    Where the hub cannot be reached, an earlier download serves.
    """

    def __init__(self, name: str) -> None:
        parts = name.removeprefix(PREFIX).split("/", 2)
        if len(parts) < 2 or not all(parts):
            raise ModelError(
                f"'{name}' names no model: expected hf:OWNER/NAME or hf:OWNER/NAME/FILE"
            )
        try:
            import huggingface_hub  # noqa: F401
        except ImportError:
            raise Error(f"'{name}' needs the hub's client: pip install huggingface_hub") from None

        self._name = name
        self._commit: str | None = None
        self.id, self.file = "/".join(parts[:2]), "".join(parts[2:])
        with self.explaining():
            self.files, self._offline = _list_files(self.id)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns the client's errors, and its HTTP library's, into one that names the model."""
        try:
            yield
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"cannot get '{self._name}' from the Hugging Face hub: {reason}"
            ) from error

    def _fetch_one(self, file: str) -> Path:
        import huggingface_hub

        path = Path(
            huggingface_hub.hf_hub_download(
                self.id, file, revision=self._commit, local_files_only=self._offline
            )
        )
        # The branch may move on between two downloads.
        self._commit = path.parents[len(PurePosixPath(file).parts) - 1].name
        return path

    def fetch(self, file: str) -> Path:
        """Fetches a file and its external data into the hub's cache, and returns its path."""
        with self.explaining():
            path = self._fetch_one(file)
            for location in _external_files(path):
                data = str(PurePosixPath(file).parent / location)
                if data not in self.files:
                    place = "the repository"
                    if self._offline:
                        place = "the cache, and the hub cannot be reached"
                    raise ModelError(f"its external data {data!r} is not in {place}")
                self._fetch_one(data)
        return path


def download(name: str) -> Path:
    """Fetches the file of that name, and returns its path. Without FILE, it is the ONNX model."""
    repository = Repository(name)
    with repository.explaining():
        file = repository.file or _choose_model(repository.files)
    return repository.fetch(file)
