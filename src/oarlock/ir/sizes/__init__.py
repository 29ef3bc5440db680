"""Size expressions: their structure, their algebra, and what a trace assumes of them.

Nothing here overloads an operator. `ir/symbolic.py` makes them act as Python's numbers.
"""
