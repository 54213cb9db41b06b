"""How threads share a launch, in compiled code that never waits for the interpreter.

A *job* is one launch: a header of words, then the kernel's arguments. Its *leader*, the thread that
launches it, invites *helpers* by writing the job's address into their seats. All take spans of
indices from the job's counter. The leader then takes back the invitations that were not taken up,
so it never waits for a thread that is slow to wake.

The crew is an array with a row for each seat, from 1 on. Row 0 says how many are in use.
"""

from __future__ import annotations

from ..declarations import Array, device_function
from ..vocabulary import advance, atomic_add
from .native import (
    acquire,
    atomic_load,
    call_entry,
    compare_and_swap,
    give_way,
    nanoseconds,
    release,
    words_at,
)

# A job's header. `next` is the address of the job to run after it, or 0. The first job of such a
# chain also says which one is `current`, whether the rest `is_abandoned`, and which one `failed`.
HEADER = (
    *("entry", "span", "count", "most_helpers", "next", "current", "is_abandoned", "failed"),
    *("n_claimed", "n_helpers", "last_seat", "has_sleepers"),
)
_ENTRY, _SPAN, _COUNT, _MOST_HELPERS, _NEXT, _CURRENT, _IS_ABANDONED, _FAILED = range(8)
_N_CLAIMED, _N_HELPERS, _LAST_SEAT, _HAS_SLEEPERS = range(8, len(HEADER))
_HEADER_BYTES = 8 * len(HEADER)

# A seat's first word is 0 or a job's address, plus one of these flags or none.
_BUSY, _ASLEEP = 1, 2
N_SEATS = 0  # the word of row 0
LOCK = 1  # the word with the lock on which its helper sleeps
SEAT_WORDS = 16  # so that no two seats share a cache line

# Times in nanoseconds.
_KEEPING_CORE = 20_000  # a thread that has waited longer offers its core to others
_AWAKE = 300_000  # an idle helper then sleeps. It spans the Python between two launches.
_UNINTERRUPTED = 20_000_000  # the leader then comes back to Python, so that Ctrl-C is heard


@device_function
def _since(started: int) -> int:
    return abs(nanoseconds() - started)


@device_function
def _take_span(address: int) -> bool:
    """Run the job's next span, if there is one, and say whether more may be left."""
    job = words_at(address)
    start = atomic_add(job, _N_CLAIMED, job[_SPAN])
    stop = min(start + job[_SPAN], job[_COUNT])
    if start < stop and call_entry(job[_ENTRY], address + _HEADER_BYTES, start, stop):
        job[_FAILED] = address
    return stop < job[_COUNT]


@device_function
def _wake(crew: Array, address: int, n_wanted: int) -> None:
    """Wake so many of the job's sleeping helpers. Each wakes more, so the leader pays for one."""
    number, asleep = 1, address + _ASLEEP
    while n_wanted and number <= crew[N_SEATS]:
        seat = advance(crew, number * SEAT_WORDS)
        if atomic_load(seat) == asleep and compare_and_swap(seat, asleep, address):
            release(seat[LOCK])
            n_wanted -= 1
        number += 1


@device_function
def _invite(crew: Array, address: int) -> None:
    """Fill the job's places from the free seats. Other leaders may hold some."""
    job, number = words_at(address), 1
    while job[_N_HELPERS] < job[_MOST_HELPERS] and number <= crew[N_SEATS]:
        seat = advance(crew, number * SEAT_WORDS)
        state = atomic_load(seat)
        if state == _ASLEEP:
            job[_HAS_SLEEPERS] = 1
        if state > _ASLEEP:
            number += 1
        elif compare_and_swap(seat, state, address + state):  # either way, the seat is read again
            job[_N_HELPERS] += 1
            job[_LAST_SEAT] = max(job[_LAST_SEAT], number)
    if job[_HAS_SLEEPERS]:
        _wake(crew, address, 1)


@device_function
def _dismiss(crew: Array, address: int) -> None:
    """Wait until no helper has the job or can get it, and make it ready to run again."""
    job, number, started = words_at(address), 1, nanoseconds()
    while number <= job[_LAST_SEAT]:
        seat = advance(crew, number * SEAT_WORDS)
        state = atomic_load(seat)
        if state & ~(_BUSY | _ASLEEP) != address:
            number += 1
        elif not state & _BUSY:
            compare_and_swap(seat, state, state - address)
        elif _since(started) > _KEEPING_CORE:
            give_way()
    job[_N_CLAIMED] = job[_N_HELPERS] = job[_LAST_SEAT] = job[_HAS_SLEEPERS] = 0


@device_function
def lead(first: int, crew: Array) -> None:
    """Go on with the chain of jobs at the address `first`, until it ends or Python has a turn.

    In that case the helpers work on.
    """
    chain, started = words_at(first), nanoseconds()
    while chain[_CURRENT]:
        address = chain[_CURRENT]
        job = words_at(address)
        if chain[_IS_ABANDONED]:
            atomic_add(job, _N_CLAIMED, job[_COUNT])
        else:
            _invite(crew, address)
        while _take_span(address):
            if _since(started) > _UNINTERRUPTED:
                return
        _dismiss(crew, address)
        job[_FAILED], chain[_FAILED] = 0, job[_FAILED]
        chain[_CURRENT] = 0 if chain[_IS_ABANDONED] or chain[_FAILED] else job[_NEXT]
        if _since(started) > _UNINTERRUPTED:
            return


@device_function
def help_for_ever(number: int, crew: Array) -> None:
    """Work on whatever job comes to this seat."""
    seat, idle_from = advance(crew, number * SEAT_WORDS), nanoseconds()
    while True:
        address, waited = atomic_load(seat), _since(idle_from)
        if address and compare_and_swap(seat, address, address + _BUSY):
            if words_at(address)[_HAS_SLEEPERS]:
                _wake(crew, address, 2)
            while _take_span(address):
                pass
            compare_and_swap(seat, address + _BUSY, 0)
            idle_from = nanoseconds()
        elif waited > _AWAKE and compare_and_swap(seat, 0, _ASLEEP):
            acquire(seat[LOCK], 1)
            idle_from = nanoseconds()
        elif waited > _KEEPING_CORE:
            give_way()
