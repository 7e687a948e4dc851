"""Start a command that serves the app, and wait until it answers."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress


@contextmanager
def serving(command, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(
        [*command, "--port", str(port)], stdin=subprocess.DEVNULL, start_new_session=True, **options
    ) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "the server ended"
                with suppress(OSError):
                    assert direct.open(f"{url}/_stcore/health", timeout=5).read() == b"ok"
                    break
                time.sleep(0.1)
            else:
                raise AssertionError("the server never answered")
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
