"""A scripted reviewer: it tries a title that is in none of the tests."""

import json
import os
from pathlib import Path

from slugs import slug

TITLE, EXPECTED = "Café, Olé!", "cafe-ole"

if slug(TITLE) == EXPECTED:
    verdict = {"status": "done", "deliverable": "it also works on a title that no test has"}
else:
    verdict = {"status": "continue", "deliverable": f"only the tests' titles work: {TITLE!r} gives {slug(TITLE)!r}"}
Path(os.environ["LOOPGUARD_RESULT"]).write_text(json.dumps(verdict))
