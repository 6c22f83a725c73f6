"""The keeper: the small process that starts and ends every command of a run.

It runs under `python -I -S` as the top-level package `keeper`, so that nothing else of loopguard is loaded. Its start
is on the path to every first cycle. Hence the relative imports, and `_signal` and `_socket` in place of their
wrappers, which with `typing` and `enum` would double the time.
"""
