"""The keeper: the small process that starts and ends every command of a run.

It runs under `python -I -S` as the top-level package `keeper`, so that nothing else of loopguard is loaded. That is
why its imports are relative. Every run waits for a keeper to start, so it uses `_signal` and `_socket`: their wrappers,
with `typing` and `enum`, would double that time.
"""
