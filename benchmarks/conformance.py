"""Train every class of pytorch_optimizer, and each style of test optimizer, beside its own loop.

Prints those that are not simply equal. Fails if any differs, or fails without naming a mend.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from optbench.engine.environment import prepare_process
from tests.engine.conformance import Conformance, library_names, style_names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these classes")
    asked = parser.parse_args().names
    prepare_process()
    kinds, updates = Counter(), Counter()
    with TemporaryDirectory() as folder:
        for source, names in [("style", style_names()), ("library", library_names())]:
            names = [name for name in names if name in (asked or names)]
            conformance = Conformance(Path(folder), names if source == "library" else ())
            for name in names:
                verdicts = conformance.verdicts(name)
                way, worst = max(verdicts.items(), key=lambda each: each[1].gravity())
                kinds[source, worst.kind if worst.is_sound else "UNSOUND"] += 1
                restart = conformance.notes.get("restarted", "")
                update = conformance.notes.get("update")
                slow = conformance.notes.get("not_accelerated", "")
                update = "lockstep at some steps" if update == "lockstep" and slow else update
                if worst.kind != "refused":
                    updates[source, "restarted" if restart else update] += 1
                if worst.kind != "equal" or restart or slow:
                    details = worst.detail[:200], restart, slow
                    print(f"{name}: {worst.kind} ({way})", *filter(None, details), flush=True)
    for title, counts in [("results", kinds), ("in a resumed stack", updates)]:
        print(f"{title}:", ", ".join(f"{n} {' '.join(map(str, key))}" for key, n in counts.items()))
    return any(kind == "UNSOUND" for _, kind in kinds)


if __name__ == "__main__":
    sys.exit(main())
