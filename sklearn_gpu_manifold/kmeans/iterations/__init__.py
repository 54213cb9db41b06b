"""Lloyd's iterations: `loop` repeats an assignment and an `update` on a `state`, with `refill`."""
