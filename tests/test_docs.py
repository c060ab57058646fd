"""The examples of each page run in order, as one script."""

import re
from pathlib import Path

import pytest
from processes import output_of, start_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Their examples are fragments, which lean on names that they do not define.
FRAGMENTS = {"devito.md", "gpu.md"}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name not in FRAGMENTS], ids=lambda p: p.name
)
def test_examples_run(page):
    script = "\n".join([*examples(page), "print('the end')"])
    assert output_of(start_python(script)).endswith("the end")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (path or page.name)).read_text(), re.M)
        anchors = [
            re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings
        ]
        assert anchor in ["", *anchors], f"{path}#{anchor}"
