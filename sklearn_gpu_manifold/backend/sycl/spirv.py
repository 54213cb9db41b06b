"""The one edit to a compiled kernel that numba-dpex has no option for."""

from __future__ import annotations

import numpy as np

# From the SPIR-V specification. An instruction's first word holds its length and its code.
_HEADER_WORDS = 5
_OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 15, 16, 17
_SUBGROUP_SIZE, _SUBGROUP_DISPATCH = 35, 58


def with_sub_groups(spirv: bytes, lanes: int) -> bytes:
    """The module, with its kernel requiring sub-groups of this many lanes."""
    words, place = np.frombuffer(spirv, np.uint32), _HEADER_WORDS
    while words[place] & 0xFFFF != _OP_ENTRY_POINT:
        place += words[place] >> 16
    mode = [4 << 16 | _OP_EXECUTION_MODE, words[place + 2], _SUBGROUP_SIZE, lanes]
    words = np.insert(words, place + (words[place] >> 16), mode)
    return np.insert(words, _HEADER_WORDS, [2 << 16 | _OP_CAPABILITY, _SUBGROUP_DISPATCH]).tobytes()
