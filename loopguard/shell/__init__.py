"""The project's one shell reader. It reads text the way a shell would, and runs none of it.

`model` and `wrappers` need no parser. The other modules load tree-sitter, so import them on first use.
"""
