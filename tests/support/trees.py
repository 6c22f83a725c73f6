"""A folder's whole content, to compare before and after."""

import os


def snapshot(folder, skipped=(".git", "failures.md")):
    """The mode and the content of each file, link and folder, by relative path."""
    found = {}
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        if set(skipped).isdisjoint(relative.parts):
            if path.is_symlink():
                content = os.fsencode(os.readlink(path))
            else:
                content = path.read_bytes() if path.is_file() else None
            found[str(relative)] = (path.lstat().st_mode, content)
    return found
