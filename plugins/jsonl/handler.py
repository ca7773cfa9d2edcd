"""The handler, which writes each batch in a thread."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from pydantic import Field

from pcdc_async import Batch, Handler, SetupError
from pcdc_async.toolkit import FormatOptions, Shared
from pcdc_plugins.jsonl.checks import is_pipe_or_device, refuse_the_journal, unwritable
from pcdc_plugins.jsonl.outputs import STDOUT, File, Stream

_THREADS_A_FILE = 4
_THREADS_FOR_ALL_FILES = 16
_LOAD_BATCHES = 2
"""One is encoded while another is written. More would only hold their lines in memory."""


class JsonLinesOptions(FormatOptions):
    path: str = Field(STDOUT, min_length=1, pattern=r"^[^\x00]*$")
    make_directories: bool = False


class JsonLines(Handler):
    Options = JsonLinesOptions
    lazy_rows = True
    default_batch_size = 10_000  # a batch costs an fsync and a commit, and little else

    def __init__(self, options: JsonLinesOptions) -> None:
        super().__init__(options)
        self._output = Shared(
            (JsonLines, options.path, options.make_directories), partial(_open_output, options)
        )
        self._loading = asyncio.Semaphore(_LOAD_BATCHES)
        self._file_threads = Shared(
            JsonLines, lambda: contextlib.nullcontext(asyncio.Semaphore(_THREADS_FOR_ALL_FILES))
        )

    async def check(self) -> None:
        path = self.options.path
        refuse_the_journal(path)
        if path != STDOUT and (problem := unwritable(Path(path), self.options.make_directories)):
            raise SetupError(f"cannot write to {path}: {problem}")

    async def start(self) -> None:
        refuse_the_journal(self.options.path)  # `dead-letters retry` runs no check
        await self._output.get()

    async def stop(self) -> None:
        await self._output.release()
        await self._file_threads.release()

    async def handle(self, batch: Batch) -> None:
        async with self._loading if batch.is_load else contextlib.nullcontext():
            if data := self.options.encode_lines(batch):
                output = await self._output.get()
                await output.write(data, await self._file_threads.get())


class _Output:
    """The captures that name one path share it, and its threads."""

    def __init__(self, target: File | Stream, threads: int) -> None:
        self._target, self._threads = target, asyncio.Semaphore(threads)

    async def write(self, data: bytes, file_threads: asyncio.Semaphore) -> None:
        # A pipe may block for ever, so it takes none of the threads that all files share.
        limits = (
            [self._threads, file_threads] if isinstance(self._target, File) else [self._threads]
        )
        # A write cannot be cancelled, so the thread keeps its slots until it ends. It is a daemon
        # thread, not an executor's, or a pipe that nobody reads would keep us from exiting.
        with contextlib.ExitStack() as taken:
            for limit in limits:
                await limit.acquire()
                taken.callback(limit.release)
            done: Future[None] = Future()
            threading.Thread(target=self._write, args=(data, done), daemon=True).start()
            slots = taken.pop_all()
        written = asyncio.wrap_future(done)
        written.add_done_callback(lambda _: slots.close())
        await asyncio.shield(written)

    def _write(self, data: bytes, done: Future[None]) -> None:
        try:
            done.set_result(self._target.write(data))
        except Exception as error:
            done.set_exception(error)


@contextlib.asynccontextmanager
async def _open_output(options: JsonLinesOptions) -> AsyncIterator[_Output]:
    path = Path(options.path)
    if options.path == STDOUT or is_pipe_or_device(path):
        with contextlib.closing(Stream(options.path)) as stream:
            yield _Output(stream, threads=1)
    else:
        yield _Output(File(path, options.make_directories), _THREADS_A_FILE)
