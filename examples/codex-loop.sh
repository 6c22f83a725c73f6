#!/bin/sh
# Has Codex work on PROMPT.md until the check in tetos.toml passes, and commits the work only then.
# "Try later" is tried again, up to TRIES times in all, WAIT seconds apart. A cap never is.
# Arguments go to loopguard: ./codex-loop.sh --cost 5

tries=${TRIES:-3}
while :; do
  loopguard run --prompt PROMPT.md "$@" -- codex exec --sandbox workspace-write
  code=$?
  tries=$((tries - 1))
  if [ "$code" -ne 75 ] || [ "$tries" -le 0 ]; then break; fi
  sleep "${WAIT:-900}"
done

case $code in
  0)
    git add --all || exit
    git diff --cached --quiet || git commit --quiet --message "Do the work of PROMPT.md" || exit
    echo "Done, and committed."
    ;;
  3) echo "A person is needed: do what the card above asks, then run this again." ;;
  75) echo "Still not now. Run this again later, and it goes on where it stopped." ;;
  1 | 2 | 4 | 124 | 137) echo "Stopped, with nothing committed. Read failures.md." ;;
  125 | 126 | 127) echo "The set-up is wrong. Try: loopguard doctor" ;;
  *) echo "Interrupted. Run this again to go on." ;;
esac
exit "$code"
