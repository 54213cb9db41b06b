"""The first centres.

`picks` chooses the rows, by drawing on their `potentials`: one centre at a time in `greedy`, which
measures its `trials` on the host, or many at once in `rounds`, which go by `ratings`.
"""
