"""Lloyd's iterations: `loop` repeats an assignment and an `update` on a `state`, with `refill`.

Where the sums are partial, the update adds up a cluster's `members`.
"""
