"""A disk and S3, as places where a file appears whole or not at all. Every method blocks."""

import contextlib
import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs
from yarl import URL

from pcdc_async import SetupError, Unavailable
from pcdc_async.toolkit import read_secret
from pcdc_plugins.parquet.options import ParquetOptions

_ONE_REQUEST = 5 * 2**20  # pyarrow sends a larger file in parts
_DENIED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH)|HTTP status 40[13]"
)


class Entry(NamedTuple):
    name: str
    """The path below the folder that was listed."""
    size: int
    modified: float


class Store(ABC):
    files: fs.FileSystem

    @abstractmethod
    def probe(self, root: str) -> None:
        """Raise if files cannot be kept there. This changes nothing."""

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """All files below the folder, which need not exist."""

    @abstractmethod
    def create(self, temporary: str) -> pa.NativeFile: ...

    @abstractmethod
    def publish(self, temporary: str, path: str) -> None:
        """Give a closed file its real name, and return once that would survive a power failure."""

    @abstractmethod
    def sync(self, folder: str) -> None:
        """Make durable what another process has just published there."""

    @abstractmethod
    def remedy(self, error: OSError) -> str | None:
        """What a person must do about the error. None if it may pass by itself."""

    def put(self, temporary: str, path: str, data: pa.Buffer | bytes) -> None:
        try:
            with self.create(temporary) as file:
                file.write(data)
            self.publish(temporary, path)
        except OSError:
            with contextlib.suppress(OSError):
                self.remove(temporary)
            raise

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.files.delete_file(path)

    @contextlib.contextmanager
    def explaining(self, place: str) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except OSError as error:
            if remedy := self.remedy(error):
                raise SetupError(f"cannot use {place}: {error}: {remedy}") from None
            raise Unavailable(f"cannot use {place}: {error}") from None


class Disk(Store):
    def __init__(self) -> None:
        self.files = fs.LocalFileSystem()

    def probe(self, root: str) -> None:
        nearest = next(path for path in (Path(root), *Path(root).parents) if _exists(path))
        if not nearest.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "not a folder", str(nearest))
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "cannot write", str(nearest))

    def entries(self, folder: str) -> list[Entry]:
        while True:
            # The file that took the place of a vanished one may be missing from these names.
            with contextlib.suppress(FileNotFoundError):
                return list(self._entries(folder, ""))

    def _entries(self, folder: str, prefix: str) -> Iterator[Entry]:
        try:
            found = list(os.scandir(folder))
        except FileNotFoundError:
            return
        for each in found:
            if each.is_dir(follow_symlinks=False):
                yield from self._entries(each.path, f"{prefix}{each.name}/")
            else:
                status = each.stat(follow_symlinks=False)
                yield Entry(prefix + each.name, status.st_size, status.st_mtime)

    def create(self, temporary: str) -> pa.NativeFile:
        self._make_folder(Path(temporary).parent)
        return pa.OSFile(temporary, "w")

    def _make_folder(self, folder: Path) -> None:
        if not _exists(folder):
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            _fsync(folder.parent)

    def publish(self, temporary: str, path: str) -> None:
        _fsync(temporary)
        Path(temporary).replace(path)
        _fsync(Path(path).parent)

    def sync(self, folder: str) -> None:
        _fsync(folder)

    def remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def remedy(self, error: OSError) -> str | None:
        if error.errno in (errno.EACCES, errno.EPERM):
            return "let this user write there, or set another path"
        if error.errno in (errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            return "set a path and a capture name that can be folders"
        return None


class S3(Store):
    def __init__(self, options: ParquetOptions) -> None:
        secret = options.secret_key or read_secret(options.secret_key_file)
        endpoint = URL(options.endpoint) if options.endpoint else None
        self.files = fs.S3FileSystem(
            access_key=options.access_key,
            secret_key=secret.get_secret_value() if secret else None,
            region=options.region or ("us-east-1" if endpoint else None),
            scheme=endpoint.scheme if endpoint else None,
            endpoint_override=endpoint.raw_authority if endpoint else None,
            connect_timeout=min(options.timeout, 5),
            request_timeout=options.timeout,
            background_writes=False,  # otherwise parts would pile up in memory
            allow_delayed_open=True,  # a small file then takes one request
        )

    def probe(self, root: str) -> None:
        self.files.get_file_info(fs.FileSelector(root, allow_not_found=True))
        bucket = root.partition("/")[0]
        with contextlib.suppress(OSError):  # a policy may allow only the prefix
            if self.files.get_file_info(bucket).type == fs.FileType.NotFound:
                raise SetupError(f"there is no S3 bucket {bucket!r}: create it")

    def entries(self, folder: str) -> list[Entry]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=True)
        return [
            Entry(found.path[len(folder) + 1 :], found.size, found.mtime_ns / 1e9)
            for found in self.files.get_file_info(selector)
            if found.is_file
        ]

    def create(self, temporary: str) -> pa.NativeFile:
        return self.files.open_output_stream(temporary, compression=None)

    def publish(self, temporary: str, path: str) -> None:
        self.files.move(temporary, path)

    def put(self, temporary: str, path: str, data: pa.Buffer | bytes) -> None:
        """Closing a stream stores whatever it has got, so only one request is safe in place."""
        if len(data) > _ONE_REQUEST:
            return super().put(temporary, path, data)
        with self.create(path) as file:
            file.write(data)

    def sync(self, folder: str) -> None:
        """S3 shows only what is durable."""

    def remedy(self, error: OSError) -> str | None:
        if _DENIED.search(str(error)):
            return "check the keys, and allow them to list, get, put and delete objects there"
        if "NO_SUCH_BUCKET" in str(error):
            return "create the bucket"
        if re.search("HTTP status 301|AuthorizationHeaderMalformed|PermanentRedirect", str(error)):
            return "set the bucket's region"
        if re.search("curlCode: (60|77)", str(error)):
            return "check the endpoint, or name its certificate authority in SSL_CERT_FILE"
        return None


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, this does not take a broken path for an absent one."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _fsync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
