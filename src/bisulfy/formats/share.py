"""Tells how far a file has been read, for progress bars."""

import os
from typing import Any


def share_read(stream: Any) -> float:
    """Give the share of its file on disk that a stream from `text.open_binary` has taken in."""
    descriptor = stream.raw._stream.fileno()
    return os.lseek(descriptor, 0, os.SEEK_CUR) / max(os.fstat(descriptor).st_size, 1)
