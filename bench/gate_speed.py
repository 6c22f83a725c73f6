"""Time the gate on very long and very deep commands. A ratio near 2 for twice the size means linear time."""

import time
from pathlib import Path

from loopguard.gate import Gate

SHAPES = {
    "heredoc": lambda size: "cat > f <<'E'\n" + "x = 1 # $y\n" * (size // 11) + "E",
    "expanding heredoc": lambda size: "cat > f <<E\n" + "x = $y `z`\n" * (size // 11) + "E",
    "Python heredoc": lambda size: "python - <<'E'\nimport os\n" + "os.remove(x)\n" * (size // 13) + "E",
    "JavaScript": lambda size: "node -e '" + 'f("a") /* ` \\\n' * (size // 14) + "'",
    "SQL": lambda size: "psql <<'E'\n" + "update t set a where /* " * (size // 24) + "\nE",
    "PowerShell": lambda size: 'pwsh -c "' + "@'\n<# {(" * (size // 8) + '"',
    "an unlisted client": lambda size: "acmectl delete " + "--a-b c " * (size // 8),
    "one word": lambda size: "echo " + "A" * size,
    "quoted text": lambda size: 'git commit -m "' + "word " * (size // 5) + '"',
    "many words": lambda size: "rm " + " ".join(f"f{number:07}" for number in range(size // 9)),
    "many options": lambda size: "gcloud " + "--a b " * (size // 6),
    "list": lambda size: "ls x; " * (size // 6),
    "chain": lambda size: "ls && " * (size // 6) + "ls",
    "pipeline": lambda size: "cat | " * (size // 6) + "cat",
    "variables": lambda size: "".join(f"v{number:06}=1 && ls;" for number in range(size // 16)),
    "doubling": lambda size: "a=x; " + "a=$a$a; " * (size // 8),
    "braces": lambda size: "echo " + "{a,b}" * (size // 5),
    "nested substitutions": lambda size: "$(" * (size // 3) + "ls" + ")" * (size // 3),
    "nested groups": lambda size: "{ " * (size // 5) + "ls" + "; }" * (size // 5),
    "nested loops": lambda size: "for i in a b; do " * (size // 23) + "ls" + "; done" * (size // 23),
    "wrappers": lambda size: "env " * (size // 4) + "ls",
    "syntax errors": lambda size: "if ; | [ < " * (size // 11),
    "open brackets": lambda size: "[[ a " * (size // 5),
}
SIZES = (10_000, 20_000, 100_000, 1_000_000)


def timed(gate, text):
    start = time.process_time()
    hold = gate.judge("Bash", {"command": text})
    return time.process_time() - start, hold


def main():
    gate = Gate(Path.cwd())
    timed(gate, "python -c 'import os; os.remove(1)'")  # loads the parsers and the tables
    typical = min(timed(gate, "cd src && git status --short | head -20")[0] for _ in range(200))
    print(f"a typical command: {typical * 1000:.2f} ms\n")
    print("| shape | 10 kB | 20 kB / 10 kB | 100 kB | 1 MB | verdict at 1 MB |\n|---|---|---|---|---|---|")
    for name, make in SHAPES.items():
        (small, _), (double, _), (large, _), (huge, hold) = (timed(gate, make(size)) for size in SIZES)
        cells = (f"{small * 1000:.0f} ms", f"{double / small:.1f}", f"{large * 1000:.0f} ms", f"{huge * 1000:.0f} ms")
        print(f"| {name} | {' | '.join(cells)} | {hold.why if hold else 'passes'} |", flush=True)


if __name__ == "__main__":
    main()
