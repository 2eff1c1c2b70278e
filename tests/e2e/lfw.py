"""Small parts of LFW."""

import zipfile
from collections import defaultdict
from pathlib import PurePosixPath

from harness import shared


def lfw_people(half, people, images=10):
    """The files, by name, of the `people`, a slice of those who have ten images or more."""
    with zipfile.ZipFile(shared(f"data/lfw/{half}.zip")) as archive:
        by_person = defaultdict(list)
        for name in sorted(archive.namelist()):
            by_person[PurePosixPath(name).parent].append(name)
        chosen = [names[:images] for names in by_person.values() if len(names) >= 10][people]
        return {name: archive.read(name) for names in chosen for name in names}
