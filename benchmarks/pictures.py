"""Makes the manual's pictures: runs each command, and has Chromium draw plots of its report.

python benchmarks/pictures.py [NAME...]

`compare` takes minutes. It needs `chromium` on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
_STACKS = (
    "ladder unified always-add blind-scalar random-z random-addresses balanced-multiplier check-point dmr "
    "noise unified,random-z,check-point"
)
#: For each picture: its command, and how many of the report's first plots it shows.
PICTURES = {
    "spa": ("spa ecc", 2),
    "faults": ("faults ntt", 1),
    "instructions": ("instructions", 1),
    "compare": ("compare ecc " + " ".join(f"--protect {stack}" for stack in _STACKS.split()), 1),
    "view": ("view aes --window rounds:0:3000 --traces 0", 1),
}
#: These also show all that comes before their plots.
_WITH_ANSWER = ("compare",)
_PLOTS_ALONE = """([count, withAnswer]) => {
    const figures = [...document.querySelectorAll("figure")].slice(0, count);
    for (const each of document.querySelectorAll("main > *, figcaption")) {
        const isBefore = each.compareDocumentPosition(figures[0]) & Node.DOCUMENT_POSITION_FOLLOWING;
        if (!figures.includes(each) && !(withAnswer && isBefore)) each.style.display = "none";
    }
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PICTURES))
    parser.add_argument("--jobs", help="worker processes; by default all cores")
    given = parser.parse_args()
    program = [sys.executable, "-c", "from sidelab.campaigns.cli import main; main()"]
    with tempfile.TemporaryDirectory() as runs, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 1200}, device_scale_factor=1.5)
        for name in given.names or PICTURES:
            (command, count), folder = PICTURES[name], Path(runs, name)
            options = ["--seed", "1", "-o", str(folder), *(["--jobs", given.jobs] if given.jobs else [])]
            subprocess.run([*program, *command.split(), *options], check=True, stdout=subprocess.DEVNULL)
            page.goto((folder / "report.html").as_uri())
            page.wait_for_selector("figure:not([data-state=drawn])", state="detached")
            page.evaluate(_PLOTS_ALONE, [count, name in _WITH_ANSWER])
            page.locator("main").screenshot(path=IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
