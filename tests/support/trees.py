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


def shrunken_bounds(job, unit):
    """The variables with which loopguard's bounds on checkpoints count in this many bytes in place of 1M."""
    code = "from loopguard.workspace import contents\n"
    for name in ("LARGEST_FILE", "MOST_NEW_BYTES", "LARGEST_STATE"):
        code += f"contents.{name} = (contents.{name} >> 20) * {unit}\n"
    guarded = f"import sys\nif sys.orig_argv[1:2] and sys.orig_argv[1].endswith('/loopguard'):\n    exec({code!r})\n"
    return {"PYTHONPATH": str(job.write("../site/sitecustomize.py", guarded).parent)}
