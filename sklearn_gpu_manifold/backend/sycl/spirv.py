"""The edits to a compiled kernel that numba-dpex has no option for."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# From the SPIR-V specification. An instruction's first word holds its length and its code.
_HEADER_WORDS = 5
_OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 15, 16, 17
_VEC_TYPE_HINT, _SUBGROUP_SIZE, _SUBGROUP_DISPATCH = 30, 35, 58
_FLOAT8 = 8 << 16 | 5


def with_sub_groups(spirv: bytes, lanes: int) -> bytes:
    """The module, with its kernel requiring sub-groups of this many lanes."""
    words = _with_mode(spirv, _SUBGROUP_SIZE, lanes)
    return np.insert(words, _HEADER_WORDS, [2 << 16 | _OP_CAPABILITY, _SUBGROUP_DISPATCH]).tobytes()


def marked_as_vectorised(spirv: bytes) -> bytes:
    """The module, with OpenCL's `vec_type_hint(float8)`: a CPU then leaves the lanes apart."""
    return _with_mode(spirv, _VEC_TYPE_HINT, _FLOAT8).tobytes()


def _with_mode(spirv: bytes, mode: int, value: int) -> NDArray[np.uint32]:
    words, place = np.frombuffer(spirv, np.uint32), _HEADER_WORDS
    while words[place] & 0xFFFF != _OP_ENTRY_POINT:
        place += words[place] >> 16
    instruction = [4 << 16 | _OP_EXECUTION_MODE, words[place + 2], mode, value]
    return np.insert(words, place + (words[place] >> 16), instruction)
