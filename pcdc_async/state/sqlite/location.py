"""The state's file as the file system shows it. Each call may wait for the disk."""

import contextlib
import os
from pathlib import Path

from pcdc_async.api.errors import SetupError
from pcdc_async.state.server import StateLost


class Location:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode: int | None = None

    def exists(self) -> bool:
        """Once it has existed, it must stay the same file. SQLite would go on writing to one that
        was removed, and no other process would see that."""
        known, inode = self._inode, None
        with contextlib.suppress(FileNotFoundError):
            inode = self.path.stat().st_ino
        if known not in (None, inode):
            raise StateLost(
                f"the state in {self.path} was removed or replaced. The next start goes on from "
                "what is there then, or loads all captures anew"
            )
        if inode is not None:
            self._inode = inode
        return inode is not None

    def require_usable(self) -> None:
        """Even a reader makes files beside it, which could then keep a writer out."""
        try:
            problem = self._problem()
        except OSError as error:
            problem = error.strerror
        if problem:
            raise SetupError(f"cannot keep the state in {self.path}: {problem}")

    def absence(self) -> str | None:
        self.require_usable()
        if self.path.exists():
            return None
        return (
            f"there is no state in {self.path}. The first run or `pcdc-async init` makes that "
            "file. If the service has run, check [state] url: a relative path starts at the "
            "working directory"
        )

    def create(self) -> None:
        """An empty file is an empty database. It holds keys, so only its owner may read it."""
        try:
            # Closing any other descriptor of an existing file would release SQLite's locks.
            with contextlib.suppress(FileExistsError):
                if not self.exists():
                    self.path.touch(0o600, exist_ok=False)
                    give_to_owner_of_folder(self.path)
        except OSError as error:
            raise SetupError(f"cannot create the state in {self.path}: {error.strerror}") from None

    def _problem(self) -> str | None:
        if not self.path.parent.is_dir():
            return "its folder does not exist"
        if not os.access(self.path.parent, os.W_OK | os.X_OK):
            return "this user may not write to its folder"
        if not self.path.exists():
            return None
        if not self.path.is_file():
            return "it is a folder" if self.path.is_dir() else "it is not a regular file"
        if not os.access(self.path, os.R_OK | os.W_OK):
            return "this user may not read and write it"
        return None


def give_to_owner_of_folder(path: Path) -> None:
    """What a command makes as root must not keep the service's own user out."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        with contextlib.suppress(PermissionError):  # a container may lack the capability
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)
