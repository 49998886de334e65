"""Evicts files from the page cache. On a Jetson, cudaMalloc can fail while cached pages fill the shared memory."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def evict_file(path: Path) -> None:
    """Best effort: macOS has no posix_fadvise, and some file systems reject it."""
    if not hasattr(os, "posix_fadvise"):
        return
    with suppress(OSError), path.open("rb") as file:
        os.fsync(file.fileno())  # The kernel does not evict dirty pages.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
