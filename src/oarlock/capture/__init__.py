"""Follows the Python state that a traced function reads and writes.

A trace runs a function's Python once. For the program to stand in for later calls, each must
start from the state that the trace read, and end with the changes that it made:

    def step(x):                          # guards                     effects
        state["it"] += 1                  # type(state["it"]) is int   state["it"] = s0 + 1
        return config.scale * x           # config.scale is 2.0

`observer` sees each instruction run, and tells `state` which slots it uses. Those become `guards`.
What was written is undone when the trace ends, and `replay` does it again after each run of the
program. Nothing here knows what a tensor is: a front end describes its own with a `Host`.
"""
