"""Gives rows their nearest centre. Bounds only rule centres out: exact distances decide.

`routes` chooses between two ways. On the product tile, an assignment is `bounds`, `challenges` and
`settling` in turn, over the groups of `grouping` and helped by `vicinities`. `direct` does it all
in one kernel, without the tile.
"""
