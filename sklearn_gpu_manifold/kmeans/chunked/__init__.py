"""K-means over rows that no one device holds: streamed through it, or spread over workers.

A *driver* holds the centres and their sums, and asks the chunks for everything else through
`Chunks.reduce`. Both sides run the stages of the fit in memory, and the sums are integers in the
format that it would use, so the answer is the same however the rows are cut.
"""

from .problem import ChunkedProblem
from .rows import ChunkedRows
from .storage import Block, Chunks, Shelf, Streamed, chunk_bytes_within

__all__ = [
    "Block",
    "ChunkedProblem",
    "ChunkedRows",
    "Chunks",
    "Shelf",
    "Streamed",
    "chunk_bytes_within",
]
