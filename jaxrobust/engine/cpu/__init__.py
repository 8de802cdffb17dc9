"""Rewrites of a traced program that make it faster on a CPU, and change its values by rounding at most.

Each rewrites only the operations, and the forms of them, that it knows.
`JAXROBUST_CPU_REWRITES=0` turns them all off.
"""
