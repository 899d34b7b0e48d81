"""What helps only on a CPU.

Numba caches a compiled function by its own file's date alone. So a change to `arithmetic.py`,
`vectors.py` or PAGE must come with one to `loops.py` and `norm.py`.
"""
