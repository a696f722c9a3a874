"""Model files, in a folder or on the Hugging Face Hub."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.errors import ModelError
from tokenmill.kernels import store

FilePath = str | os.PathLike[str]
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def read_model(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model file {path}: {error.strerror}") from None


def read_model_text(path: FilePath, expected: str) -> str:
    try:
        return read_model(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not {expected}: it is not UTF-8 text") from None


def read_json_object(path: FilePath) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_model_text(path, "a JSON object"), type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from None


class Folder:
    """The files of one model."""

    def __init__(self, name: FilePath) -> None:
        self.name = str(name)

    def find(self, filename: str) -> Path | None:
        path = Path(self.name, filename)
        return path if path.is_file() else None

    def find_if_cheap(self, filename: str) -> Path | None:
        """As `find`, for a file that is not worth going to the network for on its own."""
        return self.find(filename)

    def find_optional(self, filename: str) -> Path | None:
        """As `find`, for a file that a cached model is used without when the Hub cannot be reached."""
        return self.find(filename)

    def names_in(self, subfolder: str) -> list[str]:
        return sorted(path.name for path in Path(self.name, subfolder).glob("*"))


class HubFolder(Folder):
    """A Hub repository. What the Hub's cache already knows costs neither the network nor the client's import."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        if not _HUB_NAME.fullmatch(name):
            raise ModelError(f"there is no tokenizer file or folder {name}")
        super().__init__(name)
        self._cache = _hub_cache() / f"models--{name.replace('/', '--')}"
        self._revision = revision or "main"
        self._went_online = self._is_unreachable = False

    @property
    def _commit(self) -> str:
        reference = self._cache / "refs" / self._revision
        return reference.read_text().strip() if reference.is_file() else self._revision

    def find_optional(self, filename: str) -> Path | None:
        try:
            return self.find(filename, download=not self._is_unreachable)
        except ModelError:
            if not self._is_unreachable:
                raise
            return None

    def names_in(self, subfolder: str) -> list[str]:
        key = (self.name, self._commit, subfolder)
        names: list[str] | None = store.load("hub-listing", key)
        if names is None and not self._is_unreachable:
            from huggingface_hub import model_info

            with contextlib.suppress(Exception):  # offline, the cache has to do; the client raises its HTTP library's
                paths = [Path(file.rfilename) for file in model_info(self.name, revision=key[1]).siblings or ()]
                names = sorted(path.name for path in paths if path.parent == Path(subfolder))
                store.save("hub-listing", key, names)
        return Folder(self._cache / "snapshots" / self._commit).names_in(subfolder) if names is None else names

    def find_if_cheap(self, filename: str) -> Path | None:
        return self.find(filename, download=self._went_online)

    def find(self, filename: str, download: bool = True) -> Path | None:
        commit = self._commit
        if (path := self._cache / "snapshots" / commit / filename).is_file():
            return path
        if not download or (self._cache / ".no_exist" / commit / filename).is_file():
            return None
        # The Hub's cache records a missing file only if the server names the commit, which a mirror may not.
        if store.load("hub-missing", (str(self._cache), commit, filename)):
            return None
        found = self._download(filename)
        if found is None and (self._cache / "snapshots" / self._commit).is_dir():
            store.save("hub-missing", (str(self._cache), self._commit, filename), True)
        return found

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        self._went_online = True
        try:
            return Path(hf_hub_download(self.name, filename, revision=self._revision))
        except (OSError, ValueError, errors.HfHubHTTPError) as error:
            if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            # Mirrors answer for a missing file with a bare 404, which the client reports as being offline.
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            status = getattr(response, "status_code", None)
            if status == 404 and isinstance(error, errors.LocalEntryNotFoundError):
                return None
            self._is_unreachable = status in (None, 401, 403)
            cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
            raise ModelError(
                f"the tokenizer {self.name!r} is not a file, a folder or a built-in name, and the Hugging Face Hub "
                f"did not give its {filename} at revision {self._revision}: {cause}"
            ) from None


def _hub_cache() -> Path:
    """Where huggingface_hub documents its cache to be."""
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(cache)).expanduser()
