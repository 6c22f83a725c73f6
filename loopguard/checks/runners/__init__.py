"""One file for each test runner, and what they share. A new runner is a `Runner` listed in `scanner.RUNNERS`."""
