"""Downloads a model, and the data files that it names, from the Hugging Face hub."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import tenure
from tenure.cli.failure import CommandError

SCHEME = "hf://"
FORM = f"{SCHEME}OWNER/REPO[@REVISION]/FILE"

# The hub's own grammar. Only pull requests and conversions have a revision with bare slashes.
_ADDRESS = re.compile(
    rf"{SCHEME}(?:(?P<kind>model|dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>[^/]+(?:/[^/]+)*)"
)


class _Repository(NamedTuple):
    name: str
    kind: str | None
    revision: str | None

    def fetch(self, file: str) -> Path:
        try:
            from huggingface_hub import hf_hub_download
        except ImportError:
            raise CommandError(f"{SCHEME} needs a package: pip install huggingface_hub") from None
        try:
            path = hf_hub_download(self.name, file, repo_type=self.kind, revision=self.revision)
        except Exception as error:  # the hub's errors and its HTTP client's have no common base
            # For a refusal or a dead connection, the hub's own error says only "not in the cache".
            cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
            reason = " ".join(str(cause or error).split())
            raise CommandError(
                f"{file!r} of {self.name!r} cannot be downloaded: {reason}"
            ) from None
        return Path(path)


def download(address: str) -> Path:
    """Download a model and its data files of the same commit, and return its cached path."""
    parts = _ADDRESS.fullmatch(address)
    if not parts or not _is_inside(file := posixpath.normpath(parts["file"])):
        raise CommandError(f"{address!r} names no file. The form is {FORM}.")
    revision = parts["revision"] and unquote(parts["revision"])
    repository = _Repository(parts["repository"], parts["kind"], revision)
    path = repository.fetch(file)
    # A branch may move between two downloads. The cache keeps a file in snapshots/COMMIT/.
    pinned = repository._replace(revision=path.parents[file.count("/")].name)
    for location in tenure.data_files(path):
        data = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
        if not _is_inside(data):
            raise CommandError(f"the model keeps data in {location!r}, outside its repository")
        pinned.fetch(data)
    return path


def _is_inside(file: str) -> bool:
    return file.partition("/")[0] not in ("", ".", "..")
