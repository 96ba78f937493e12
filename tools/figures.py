"""Writes the benchmarks' saved results into the manual: `python -m tools.figures`.

The tool draws docs/speed.svg, and replaces what lies between each pair of these lines in a page:

    <!-- figures: NAME -->
    <!-- end of figures -->

NAME is one of `tables.BLOCKS`, or else a case of the benchmarks, whose figures are then all listed.
"""

import re
from pathlib import Path

from tools import tables
from tools.chart import chart
from tools.results import Results

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results.json"
MARKED = re.compile(r"^(<!-- figures: ([\w-]+) -->)$.*?^(<!-- end of figures -->)$", re.M | re.S)


def filled(page: str, results: Results) -> str:
    def fill(found: re.Match[str]) -> str:
        opening, name, closing = found.groups()
        if found[0].count("<!-- figures:") > 1:
            raise ValueError(f"{opening} lacks its {closing}")
        write = tables.BLOCKS.get(name)
        block = write(results) if write else tables.whole_case(results, name)
        return f"{opening}\n\n{block}\n\n{closing}"

    return MARKED.sub(fill, page)


def files(results: Results) -> dict[Path, str]:
    """What each file should hold."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = {page: filled(page.read_text("utf-8"), results) for page in pages}
    return texts | {ROOT / "docs" / "speed.svg": chart(results)}


if __name__ == "__main__":
    for path, text in files(Results(RESULTS)).items():
        path.write_text(text, "utf-8")
