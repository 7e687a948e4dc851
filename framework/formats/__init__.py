"""Files in, programs out, and back. A file's content says what it is, and opening one never runs code from it."""

from framework.formats.export import how_to_load, to_paddle
from framework.formats.loader import load, load_arrays, load_files, read_arrays
from framework.formats.saved import save, to_bytes

__all__ = ["how_to_load", "load", "load_arrays", "load_files", "read_arrays", "save", "to_bytes", "to_paddle"]
