"""The results for people: a summary for the terminal, and a page."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import resources

from oarlock.verify.results import AGREEMENTS, FAULTS, VERDICTS, Row, by_api
from oarlock.verify.settings import Settings


def counted(rows: Sequence[Row]) -> str:
    counts = Counter(row.verdict for row in rows)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])


def printable(text: str, limit: int = 300) -> str:
    """`text`, cut short and with no character that a terminal would obey."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "..." * (len(text) > limit)


def summary(rows: Sequence[Row]) -> Iterator[str]:
    """Each API that had a disagreement or no pass, with examples, then the totals."""
    groups = by_api(rows)
    passing = [api for api, group in groups.items() if all(r.verdict == "pass" for r in group)]
    for api in sorted(groups.keys() - passing):
        examples = {row.verdict: row for row in reversed(groups[api])}
        if examples.keys() == set(AGREEMENTS):
            continue
        yield f"{api or 'not a call'}: {counted(groups[api])}"
        for verdict, row in examples.items():
            if verdict in AGREEMENTS and (verdict == "pass" or "pass" in examples):
                continue
            place = ":".join(str(part) for part in (row.file, row.line, row.column) if part)
            draw = f" [{row.draw}]" if row.draw not in (None, "normal") else ""
            yield f"  {verdict}{draw}: {printable(row.detail)}"
            yield f"    {f'{place}: ' if row.column else ''}{printable(row.case)}"
    for row in rows:
        if row.has_stray_crash:
            yield f"a crash that did not recur, of this case or one before: {printable(row.case)}"
            yield f"  {printable(row.detail)}"
    yield f"{len(rows)} cases: {counted(rows)}"
    yield f"{len(passing)} of {len(groups.keys() - {''})} APIs pass on every case"


def _noted(row: Row) -> str:
    return f"{row.detail} (arbiters: {'; '.join(row.arbiters)})" if row.arbiters else row.detail


def page(rows: Sequence[Row], settings: Settings) -> str:
    """One HTML file that needs no other. Cases enter it as JSON, and are shown only as text."""
    data = {
        "settings": asdict(settings),
        "verdicts": VERDICTS,
        "faults": FAULTS,
        "rows": [[r.name, r.verdict, r.case, _noted(r), r.draw, r.shrunk, r.script] for r in rows],
    }
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return template.replace("{{data}}", json.dumps(data).replace("<", "\\u003c"))
