"""The output of test runners, linters and coverage tools. Each is one file here, and one row in `scanner.TOOLS`."""
