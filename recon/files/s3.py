"""Amazon S3 and the stores that speak its protocol, with the credentials and the endpoint that boto3 finds itself."""

import fcntl
import hashlib
import importlib
import os
import posixpath
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from iopath.common.file_io import get_cache_dir

from recon.errors import ReconError
from recon.files.local import atomic

SCHEME = "s3://"
NOT_FOUND = ("404", "NoSuchKey")


class S3Store:
    """A folder is no more than a prefix that some keys share."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def is_folder(self, path: str) -> bool:
        bucket, prefix = _bucket_and_prefix(path)
        return bool(self.client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1).get("Contents"))

    def files_below(self, folder: str) -> list[str]:
        bucket, prefix = _bucket_and_prefix(folder)
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", [])]

    def cached(self, path: str) -> Path:
        """Fetches a file unless the copy has its ETag. Of the ranks on one node, one fetches and the others wait."""
        bucket, key = _bucket_and_key(path)
        version = self._version(path)
        server = _digest(f"{self.client.meta.endpoint_url} {bucket}")
        copy = Path(get_cache_dir(), "recon", "s3", server, key)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.with_name(f".{_digest(copy.name)}.etag").open("a+", encoding="utf-8") as record:
            with suppress(OSError):  # Without locks, the ranks merely fetch it several times.
                fcntl.lockf(record, fcntl.LOCK_EX)
            record.seek(0)
            if record.read() != version or not copy.is_file():
                record.truncate(0)
                self.download(path, copy)
                record.write(version)
        return copy

    def _version(self, path: str) -> str:
        bucket, key = _bucket_and_key(path)
        try:
            return self.client.head_object(Bucket=bucket, Key=key)["ETag"]
        except self.client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in NOT_FOUND:
                raise ReconError(f"{path}: no such file or folder") from None
            raise

    def download(self, path: str, copy: Path) -> None:
        with atomic(copy) as partial, partial.open("wb") as file:
            self.client.download_fileobj(*_bucket_and_key(path), file)

    def upload(self, file: Path, path: str) -> None:
        """The object appears whole or not at all."""
        with file.open("rb") as content:
            self.client.upload_fileobj(content, *_bucket_and_key(path))

    def remove(self, path: str) -> None:
        bucket, key = _bucket_and_key(path)
        self.client.delete_object(Bucket=bucket, Key=key)


def store(profile: str | None = None) -> S3Store:
    settings = sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
    return _store(profile, tuple(settings), os.getpid())


@lru_cache(maxsize=4)
def _store(profile: str | None, settings: tuple[tuple[str, str], ...], process: int) -> S3Store:
    """A client belongs to the settings that it was made under, and its connections to one process."""
    try:
        boto3 = importlib.import_module("boto3")
    except ImportError:
        raise ReconError(f'{SCHEME} paths need an extra: pip install "recon-mri[s3]"') from None
    return S3Store(boto3.Session(profile_name=profile).client("s3"))


def _bucket_and_key(path: str) -> tuple[str, str]:
    """A list may name `../other/a.h5`. That stays within the bucket, and so within its cache."""
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, posixpath.normpath(f"/{key}").lstrip("/")


def _bucket_and_prefix(folder: str) -> tuple[str, str]:
    bucket, key = _bucket_and_key(folder)
    return bucket, f"{key}/" if key else ""


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
