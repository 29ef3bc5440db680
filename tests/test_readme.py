import re
from pathlib import Path

import oarlock as ol

ROOT = Path(__file__).parents[1]


def test_the_example_learns_with_one_compile():
    _, code = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    ol.manual_seed(0)
    names = {}
    exec(code, names)
    assert names["loss"].item() < 0.5  # predicting zero gives 1
    assert names["step"].stats().compiles == 1


def test_links_between_pages_lead_to_files():
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for target in re.findall(r"\]\(([\w./]+\.(?:md|svg|py))[#)]", page.read_text()):
            assert (page.parent / target).is_file(), f"{page.name} links to {target}"
