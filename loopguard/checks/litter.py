"""What tools leave in a work tree by the way: it is nobody's work, so it is neither protected nor a change."""

LITTER_FOLDERS = frozenset(
    {
        "__pycache__",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".hypothesis",
        ".tox",
        ".nox",
        ".venv",
        "htmlcov",
        "node_modules",
        ".nyc_output",
        ".turbo",
        ".gradle",
    }
)
LITTER_FILES = (
    "*.pyc",
    ".coverage",
    ".coverage.*",
    ".testmondata*",
    ".eslintcache",
    ".rspec_status",
    ".phpunit.result.cache",
    ".DS_Store",
    ".*.sw[op]",
)
# A check that writes one of these is formatting it, not leaving its output.
SOURCE_CODE = (
    r".*\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|php|p[lm]|t|sh|bash|bats|feature|java|kts?|scala|swift|dart|lua"
    r"|exs?|erl|hs|ml|clj|zig|[cf]s|[ch](?:pp|c|h)?|sql|tf|[rR]|jl)"
)
