# Copy to .github/workflows/. It needs a tetos.toml and a PROMPT.md in the repository, the secret ANTHROPIC_API_KEY,
# and the variable LOOPGUARD_SOURCE: what pip installs loopguard from, such as git+URL@TAG.
# A runner keeps no state, so each start is a new run with a new budget. That is why nothing here retries.
name: Agent loop

on:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: agent-loop

jobs:
  loop:
    runs-on: ubuntu-latest
    timeout-minutes: 90 # above --total-time, so that loopguard stops first and says why
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install
        env:
          LOOPGUARD_SOURCE: ${{ vars.LOOPGUARD_SOURCE }}
        run: |
          pipx install "$LOOPGUARD_SOURCE"
          npm install --global @anthropic-ai/claude-code
          # Install what your tests need here.

      - name: Loop
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          mkdir -p "$RUNNER_TEMP/loop"
          code=0
          loopguard run --json --cost 5 --total-time 1h --usage-wait 15m --prompt PROMPT.md \
            -- claude -p --allowedTools Bash,Edit,Write > "$RUNNER_TEMP/loop/summary.json" || code=$?
          case $code in
            0) ;;
            3) echo "::error::A person is needed. The question is in summary.json." ;;
            75) echo "::error::The provider is not available. Start the workflow again later." ;;
            *) echo "::error::loopguard stopped with exit $code. See report.html." ;;
          esac
          exit "$code"

      - name: Collect
        if: always()
        run: |
          git add --all
          git diff --cached --binary "$GITHUB_SHA" > "$RUNNER_TEMP/loop/work.patch"
          loopguard report --html "$RUNNER_TEMP/loop/report.html"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: loop
          path: ${{ runner.temp }}/loop
