"""Finds the Sanger clones in a folder, among whatever else a sequencing service put there."""

import logging
import re
from pathlib import Path

from bisulfy.core.errors import InputError
from bisulfy.formats.names import sample_name
from bisulfy.formats.reads.kinds import Kind, detect_kind

# Of one clone's files, the trace is read, as it has the qualities.
_PREFERENCE = [Kind.AB1, Kind.FASTQ, Kind.FASTA, Kind.BARE]
_JUNK = re.compile(r"\..*|~\$.*|.*~|__MACOSX|Thumbs\.db|desktop\.ini|.*\.qual(\.\w+)?", re.I)

log = logging.getLogger(__name__)


def find_clones(folder: Path, source: Path) -> list[Path]:
    """Give one file for each clone. `source` is the folder or zip file as the user knows it."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and not any(map(_JUNK.fullmatch, path.relative_to(folder).parts))
    ]
    kinds = {path: kind for path in files if (kind := detect_kind(path)) in _PREFERENCE}
    if files and not kinds:
        problem = "holds no AB1, FASTA or bare sequence files; give other reads files by name"
        raise InputError(source, problem)
    if skipped := [path.name for path in files if path not in kinds]:
        names = ", ".join(skipped[:3]) + ", ..." * (len(skipped) > 3)
        log.warning("%s: skipped %d files that are not clones (%s).", source, len(skipped), names)
    # A service may sort files into subfolders by type. Other subfolders are likely to be samples.
    if len({(path.parent, path.suffix) for path in kinds}) > len({path.suffix for path in kinds}):
        raise InputError(source, "has clones in several subfolders; give each sample's own folder")

    clones: dict[str, Path] = {}
    for path in sorted(kinds, key=lambda path: _PREFERENCE.index(kinds[path])):
        clones.setdefault(sample_name(path), path)
    return [clones[name] for name in sorted(clones)]
