#!/bin/sh
# Has Claude Code work on PROMPT.md until the check in tetos.toml passes, and acts on how that ended.
# Arguments go to loopguard: ./claude-loop.sh --cost 5

loopguard run --prompt PROMPT.md "$@" -- claude -p --allowedTools Bash,Edit,Write
code=$?

case $code in
  0) echo "Done. Review the work:"; git status --short ;;
  1) echo "The agent failed. See: loopguard logs" ;;
  2) echo "Out of turns, or stuck. Read failures.md before you run it again." ;;
  3) echo "A person is needed: do what the card above asks, then run this again." ;;
  4) echo "The budget is spent. See what it bought: loopguard report" ;;
  75) echo "Not now. Run this again later, and it goes on where it stopped." ;;
  124) echo "Out of time. See where it hung: loopguard logs" ;;
  137) echo "Out of memory. See what it ran: loopguard logs" ;;
  125 | 126 | 127) echo "The set-up is wrong. Try: loopguard doctor" ;;
  *) echo "Interrupted. Run this again to go on." ;;
esac
exit "$code"
