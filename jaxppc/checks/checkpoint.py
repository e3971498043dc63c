"""The state of a run, and the file that lets it go on after it was killed."""

import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxppc.io.output import require_writable, write_files

FORMAT = 1
_MARK = "jaxppc checkpoint"


@dataclass(frozen=True)
class Progress:
    """Each change makes a new one, so that an interrupt never finds it half updated."""

    done: int = -1  # The next replicate. The observed trial is number -1.
    target: int = 0  # Where the next decision to stop is taken.
    refinement: int = 0
    kept: list[list[np.ndarray]] = field(default_factory=list)  # Segments, each with every summary `[..., replicate]`.
    tallies: list[np.ndarray] = field(default_factory=list)


def joined(segments: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0] for parts in zip(*segments, strict=True)]


class Checkpoint:
    """A NumPy archive of plain arrays, for the run with this fingerprint."""

    def __init__(self, path: str | os.PathLike[str], fingerprint: str):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, but is {path!r}.")
        self.path, self.fingerprint = Path(path), fingerprint
        require_writable(self.path)

    def load(self) -> Progress:
        if not self.path.exists():
            return Progress()
        remedy = "Choose another path, or delete it to start again."
        try:
            with self.path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            is_ours = str(arrays["mark"]) == _MARK
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            is_ours = False
        if not is_ours:
            raise ValueError(f"'{self.path}' is no checkpoint, or is damaged. {remedy}")
        if arrays["format"] != FORMAT:
            raise ValueError(f"'{self.path}' has format {arrays['format']}, from a later jaxppc. Upgrade to resume it.")
        if str(arrays["fingerprint"]) != self.fingerprint:
            raise ValueError(
                f"'{self.path}' belongs to another model, data set, set of summaries or key, or to another width of "
                f"float, kind of device or version of the software. {remedy}"
            )
        kept, tallies = ([x for name, x in arrays.items() if name.startswith(kind)] for kind in ("kept", "tally"))
        done, target, refinement = arrays["position"].tolist()
        return Progress(done, target, refinement, [kept] if kept else [], tallies)

    def save(self, progress: Progress) -> None:
        position = [progress.done, progress.target, progress.refinement]
        arrays: dict = {"mark": _MARK, "format": FORMAT, "fingerprint": self.fingerprint, "position": position}
        arrays |= {f"kept_{k}": x for k, x in enumerate(joined(progress.kept))}
        arrays |= {f"tally_{k}": x for k, x in enumerate(progress.tallies)}

        def write(file: BinaryIO) -> None:
            np.savez(file, allow_pickle=False, **arrays)

        write_files({self.path: write})
