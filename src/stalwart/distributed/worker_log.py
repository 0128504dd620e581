"""`workers.log`: who joined, who left, and what was refused."""

import time
from collections import Counter

from stalwart.errors import redact
from stalwart.files import writing
from stalwart.storage.folder import RunFolder
from stalwart.views.progress import Display

_MOST_COUNTED = 1_000


class WorkerLog:
    def __init__(self, folder: RunFolder, display: Display) -> None:
        self._folder, self._display = folder, display
        self._counts: Counter[str] = Counter()

    def note(self, text: str) -> None:
        path = self._folder.worker_log  # The folder may have been renamed.
        with writing(path), path.open("a", encoding="utf-8") as file:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), redact(text), file=file)

    def say(self, text: str) -> None:
        self.note(text)
        self._display.say(redact(text))

    def say_sparingly(self, text: str) -> None:
        """The 1st time, the 10th, the 100th and so on, so that no stranger can fill the disk."""
        if len(self._counts) >= _MOST_COUNTED and text not in self._counts:
            text = "Refused something more."
        self._counts[text] += 1
        if str(count := self._counts[text]).rstrip("0") == "1":
            self.say(text + f" That is {count:,} times now." * (count > 1))
