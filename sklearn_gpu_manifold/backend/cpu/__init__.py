"""Any CPU, through numba: a work-group is one lane, and threads share the groups."""
