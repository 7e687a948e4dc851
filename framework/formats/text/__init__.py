"""Our text form: a hand-written program in Python syntax, which is parsed and never run.

`reader`, `statements` and `expressions` walk the syntax. A bare name is one of our ops (`bare`). A library's name is
looked up in `libraries`, whose tables give its signature and say which of `calls` appends its ops to the `draft`.
"""

from framework.formats.text.errors import TextError
from framework.formats.text.reader import looks_like_text_program, read_text

__all__ = ["TextError", "looks_like_text_program", "read_text"]
