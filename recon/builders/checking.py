"""Opens and examines the files of a run, or recalls from its index what an earlier start found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recon import distributed
from recon.files.mirror import Mirror
from recon.formats import opening
from recon.formats.checks.use import Use
from recon.formats.descriptions import description_of, volume_from
from recon.formats.options import ReadOptions
from recon.formats.persons import with_person
from recon.options import WITH_SEQUENCES
from recon.provenance import contents, people
from recon.provenance.index import Index
from recon.provenance.lineage import with_own_token
from recon.provenance.stamps import stamp
from recon.structures import Volume


@contextmanager
def index_of(output_dir: str) -> Iterator[Index]:
    """All ranks have it. What they add within the block is saved at its end."""
    index = distributed.on_main(lambda: Index.of(Mirror(output_dir).folder))
    yield index
    added = distributed.gather(index.added)
    distributed.on_main(lambda: index.save(added))


@dataclass(frozen=True)
class Checker:
    index: Index
    options: ReadOptions
    use: Use
    rule: people.Rule
    hashes: bool  # whether the job will ask for the hashes of the files' content

    @cached_property
    def _stamp(self) -> str:
        settings = {"options": self.options.given, "use": self.use, "person": self.rule, "hashes": self.hashes}
        return stamp(settings, definitions=self.options.definitions)

    def __call__(self, path: Path, name: str) -> Volume:
        """The volume with its warnings, its person and its token."""
        if found := self.index.recall(path, self._stamp):
            volume = volume_from(found["volume"], path, name, self.options)
            # A sequence that has been put beside a raw file changes how that is read.
            if (
                volume.origin.format not in WITH_SEQUENCES
                or len(set(opening.files_read_for(path, self.options))) == found["files"]
            ):
                return volume
        versions = {file: contents.version_of(file) for file in (path, *opening.files_read_for(path, self.options))}
        volume, _ = opening.open_scan(path, name, self.options, self.use)
        volume = with_own_token(with_person(volume, self.rule))
        findings = {"volume": description_of(volume), "files": len(versions)}
        self.index.note(path, self._stamp, versions, findings, with_hashes=self.hashes)
        return volume
