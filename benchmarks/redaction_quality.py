"""What the detectors find in a generated set, and what they find in source code, which should be next to nothing."""

import sysconfig
from collections import Counter, defaultdict
from pathlib import Path


def outcome(redactor, sample):
    """`exact`: the value and nothing else is masked. `wide`: more than it. `part` or `none`: some of it shows."""
    start, end = len(sample.before), len(sample.before) + len(sample.value)
    spans = [hit[:2] for hit in redactor.find(sample.before + sample.value + sample.after)]
    if spans == [(start, end)]:
        return "exact"
    if any(a <= start and end <= b for a, b in spans):
        return "wide"
    return "part" if any(a < end and start < b for a, b in spans) else "none"


def found(redactors, samples):
    """Prints the shares for each kind. Returns the secrets that the last redactor hides and the first does not."""
    counts, lost = defaultdict(Counter), []
    for sample in samples:
        outcomes = [outcome(redactor, sample) for redactor in redactors.values()]
        for name, each in zip(redactors, outcomes, strict=True):
            counts[sample.kind, name][each] += 1
        if sample.kind == "secret" and outcomes[0] in ("part", "none") and outcomes[-1] in ("exact", "wide"):
            lost.append(sample)
    print(f"{'kind':8}{'detectors':12}{'samples':>8}{'hidden':>9}{'exactly':>9}")
    for (kind, name), count in counts.items():
        hidden, exact = (count["exact"] + count["wide"]) / count.total(), count["exact"] / count.total()
        print(f"{kind:8}{name:12}{count.total():8}{hidden:9.1%}{exact:9.1%}")
    return lost


def source_files(every=1):
    """The Python files of the standard library and the installed packages, by their paths inside those."""
    for root in (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")):
        paths = sorted(path for path in root.rglob("*.py") if "site-packages" not in path.relative_to(root).parts)
        for path in paths[::every]:
            yield path.relative_to(root), path.read_text(encoding="utf-8", errors="replace")


def in_source(redactor, every=1):
    """The number of lines, and for each kind the place and the line of every hit."""
    lines, hits = 0, defaultdict(list)
    for path, text in source_files(every):
        lines += text.count("\n")
        for start, end, kind in redactor.find(text):
            before = text[max(text.rfind("\n", 0, start) + 1, start - 60) : start].lstrip()
            shown = f"{before}«{text[start:end][:40]}»{text[end : end + 20].splitlines()[0] if text[end:] else ''}"
            hits[kind].append((f"{path}:{text.count(chr(10), 0, start) + 1}", shown.replace("\n", " ")))
    return lines, hits
