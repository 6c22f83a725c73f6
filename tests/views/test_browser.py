"""The report's page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from loopguard.core import events
from tests.views.journals import long_run, write_run

pytestmark = pytest.mark.tools

WORDS = "<img src=x><script>document.title='taken'</script>" + "unbroken" * 30
# Chromium's window cannot be as narrow as a phone, and the page allows no script: so it is looked at in a frame.
LOOK = """<body><pre id="seen"></pre><script>
function look(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = node => node.getBoundingClientRect(), style = node => frame.contentWindow.getComputedStyle(node);
  const paint = node => style(node).backgroundColor, ink = node => style(node)[node.ownerSVGElement ? "fill" : "color"];
  const behind = node => paint(node).startsWith("rgba") ? behind(node.parentNode) : paint(node);
  seen.textContent = JSON.stringify({
    right: Math.max(...all("main *").map(node => box(node).right)),
    left: Math.min(...all("svg text").map(node => box(node).left)),
    scroll: page.documentElement.scrollWidth,
    plots: all("svg[role=img]").map(node => box(node).width),
    label: Math.min(...all("svg text").map(node => box(node).height)),
    foreign: all("img, script").length,
    text: page.body.innerText,
    colours: all("h1, p, td, th, dd, pre, text").map(node => [ink(node), behind(node)]),
  });
}
</script><iframe src="report.html" width="%d" onload="look(this)"></iframe>"""
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def look(job, width, dark):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = ["--headless", *QUIET.split(), "--disable-sync", f"--user-data-dir={job.root / 'browser'}"]
    flags += ["--allow-file-access-from-files", f"--blink-settings=preferredColorScheme={int(not dark)}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    argv = [browser, *flags, "--dump-dom", job.write("look.html", LOOK % width).as_uri()]
    dom = subprocess.run(argv, env=job.env, capture_output=True, text=True, timeout=150, check=True).stdout
    return json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom, re.S)[1]))


def luminance(colour):
    parts = (int(part) / 255 for part in re.findall(r"\d+", colour))
    red, green, blue = (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(*colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize(("width", "dark", "cycles"), [(360, False, 12), (360, True, 10_000), (1200, True, 12)])
def test_the_page_is_legible_and_an_agents_html_stays_text(job, width, dark, cycles):
    write_run(job, [*long_run(cycles), events.Asked("decision", WORDS, command=WORDS)])
    assert job.cli("report", "--html", "report.html").code == 0
    seen = look(job, width, dark)
    assert seen["left"] >= 0 and max(seen["right"], seen["scroll"]) <= width
    assert len(seen["plots"]) == 3 and min(seen["plots"]) > width / 2 and seen["label"] >= 11
    assert seen["foreign"] == 0 and WORDS in seen["text"] and "cost per gain" in seen["text"]
    assert {luminance(background) < 0.1 for _, background in seen["colours"]} == {dark}
    assert min(contrast(*pair) for pair in seen["colours"]) >= 4.5  # WCAG AA
