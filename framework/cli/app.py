"""`stopgrad app`: serve the debugger."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from framework import formats
from framework.resources import app_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="a program to open; default: the first lesson")
    parser.add_argument("--port", type=int, help="default: the first free one from 8501")
    parser.add_argument("--host", help="the address to listen on; default: localhost alone")


def run(args: argparse.Namespace) -> int:
    command = [sys.executable, "-m", "streamlit", "run", str(app_folder() / "main.py")]
    if args.port is not None:
        command.append(f"--server.port={args.port}")
    if args.host is not None:
        command.append(f"--server.address={args.host}")
    if args.file is not None:
        formats.load(args.file)  # a bad file is refused here, with exit 2, before a server starts
        command += ["--", str(Path(args.file).resolve())]
    if os.name == "nt":  # there, exec would hand the terminal back while the server still runs
        import subprocess

        return subprocess.call(command)
    os.execv(sys.executable, command)
