"""The project's one shell reader. It reads text the way a shell would, and runs none of it.

`model`, `options`, `wrappers` and `source` are cheap to import; the other modules load the parser.
"""
