"""From a model's name on the command line to its file, and to a session."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import tenure
from tenure.cli.failure import CommandError
from tenure.cli.options import Way
from tenure.cli.providers import choose

_HUB = "hf://"


def locate(model: str) -> Path:
    """The model's file on this machine. A model on the hub is downloaded, once."""
    if model.startswith(_HUB):
        return _download(model)
    if model.startswith(("http://", "https://")):
        raise CommandError(f"a model is a file or {_HUB}OWNER/REPO/FILE. Download {model!r} first.")
    return Path(model)


def open_session(
    path: Path,
    threads: int | None = None,
    workers: int | None = None,
    split: Way | None = None,
    providers: Sequence[str] | None = None,
) -> tenure.InferenceSession:
    """With `workers`, it has a cluster of its own, which closes when the session is dropped."""
    options, cluster, chosen = tenure.SessionOptions(), None, choose(providers)
    if workers:
        cluster = tenure.Cluster(workers, threads_of_each(threads, workers), providers=chosen)
        split = split or Way.AUTO
    elif split:
        raise CommandError("--split says how workers share a model, so it needs --workers")
    else:
        options.intra_op_num_threads = threads or 0
    return tenure.InferenceSession(
        path,
        options,
        chosen,
        context=cluster,
        split=split.value if split else None,
        enable_fallback=False,  # whoever names a provider must not get another's results
    )


def threads_of_each(threads: int | None, workers: int | None) -> int:
    return threads or max(1, tenure.usable_cores() // (workers or 1))


def _download(address: str) -> Path:
    parts = address.removeprefix(_HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise CommandError(f"{address!r} names no file. The form is {_HUB}OWNER/REPO/FILE.")
    owner, name, file = parts
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError
    except ImportError:
        raise CommandError(f"{_HUB} needs huggingface_hub: pip install 'tenure[hub]'") from None
    try:
        path = Path(hf_hub_download(f"{owner}/{name}", file))
        for weights in (f"{file}_data", f"{file}.data"):  # where exporters put external data
            with suppress(EntryNotFoundError):
                hf_hub_download(f"{owner}/{name}", weights)
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        cause = " ".join(str(error).split())
        raise CommandError(f"{address!r} cannot be downloaded: {cause}") from None
    return path
