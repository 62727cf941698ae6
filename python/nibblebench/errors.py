"""How a tool ends when its input is bad, and how it shows what it was given."""

import io
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

BAD_INPUT = 2
INTERRUPTED = 130
LONGEST_TEXT = 16_384


class InputError(Exception):
    """The user's flags or files are wrong. The message names the file or the value, and the cause."""


def printable(value: object) -> str:
    """With control characters escaped, so that a file cannot drive the terminal; and cut short if it is long."""
    text = str(value)[:LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def one_line(error: BaseException) -> str:
    """With the last line that it passed in code of the user's, if there is one."""
    own = (str(Path(__file__).parent), str(Path(os.__file__).parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if not frame.filename.startswith(own) and "-packages/" not in frame.filename]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{place}"


def run_tool(name: str, main: Callable[[], int]) -> NoReturn:
    """Exits with main's status; or with one line and status 2, never a traceback, when the input is bad."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the locale's encoding
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        status = 1
    except (InputError, OSError) as error:
        print(f"{name}: error: {printable(error)}", file=sys.stderr)
        status = BAD_INPUT
    except KeyboardInterrupt:
        status = INTERRUPTED
    sys.exit(status)
