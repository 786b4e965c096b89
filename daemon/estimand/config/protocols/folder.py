"""The keys of a folder of lab exports."""

from estimand.config.connections import PollingConnection
from estimand.config.fields import File


class FolderConnection(PollingConnection):
    """A folder of lab files. A tag is found in them by its name, so it needs no keys."""

    label = "a folder"
    example = ""

    folder: File
    """In place of `url`: the folder into which the lab's exports are put."""

    @classmethod
    def accepts(cls, entry: dict[str, object]) -> bool:
        return "folder" in entry and "url" not in entry

    @property
    def location(self) -> str:
        return str(self.folder)
