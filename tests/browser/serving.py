"""Start a Streamlit script as a user would, on a free loopback port."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAIN = Path(__file__).parents[2] / "app" / "main.py"


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    port: int


@contextmanager
def serve(*arguments: str | Path, script: Path = MAIN, **options: Any) -> Iterator[Server]:
    """`arguments` go to the script, as FILE does in `stopgrad app FILE`."""
    flags = ["--server.address=127.0.0.1", "--server.headless=true", "--browser.gatherUsageStats=false"]
    command = [sys.executable, "-m", "streamlit", "run", script, *flags, "--server.port={port}", "--", *arguments]
    with serve_with(command, **options) as server:
        yield server


@contextmanager
def serve_with(command: list[str | Path], port: int = 0, **options: Any) -> Iterator[Server]:
    """Run any command that serves the app. A word that ends in {port} gets `port` or a free one; `options` go to Popen."""
    if not port:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
    words = [str(word).replace("{port}", str(port)) for word in command]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **options)
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"Streamlit did not start:\n{log.read().decode()}")
                time.sleep(0.1)
            yield Server(f"http://127.0.0.1:{port}", process.pid, port)
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
