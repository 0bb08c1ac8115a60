"""Rewrites what stands between `<!-- made: NAME -->` and `<!-- end -->` in each page."""

import argparse
import re
import sys

from scripts.docs import ROOT, api, compare, evidence, export, models, speed, suite

MAKERS = {
    f"{module.__name__.rpartition('.')[2]}.{maker.__name__}": maker
    for module in (api, compare, evidence, export, models, speed, suite)
    for maker in module.MAKERS
}
BLOCK = re.compile(r"(<!-- made: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(match):
    name, *arguments = match[2].split()
    return f"{match[1]}{MAKERS[name](*arguments)}\n{match[3]}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--check", action="store_true", help="only fail if a page is out of date")
check = parser.parse_args().check
stale = []
for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
    old = page.read_text()
    if (new := BLOCK.sub(fill, old)) != old:
        stale.append(page.name)
        if not check:
            page.write_text(new)
if not check:
    figures = {study: evidence.draw(study) for study in ("table1", "table2", "rivals", "a-lenet5")}
    figures["speed"] = speed.draw()
    for name, figure in figures.items():
        figure.savefig(ROOT / "docs" / "images" / f"{name}.png", dpi=90)
elif stale:
    sys.exit(f"Run `python -m scripts.docs`. Out of date: {', '.join(stale)}")
