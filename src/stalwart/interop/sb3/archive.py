"""Reading untrusted zip files."""

import zipfile
from typing import IO

from stalwart.errors import InputError

MAX_BYTES = 500_000_000
MAX_MEMBERS = 10_000

_CUT_SHORT = "it is cut short, or is not a zip file"


class Archive:
    """A zip that is known not to inflate past `MAX_BYTES`."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise InputError(_CUT_SHORT) from None
        members = self._zip.infolist()
        # Cut short, a zip of zips ends with the index of an inner one, which starts further in.
        if min((member.header_offset for member in members), default=0) != 0:
            raise InputError(_CUT_SHORT)
        if len(members) > MAX_MEMBERS:
            raise InputError(f"it has more than {MAX_MEMBERS:,} members")
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise InputError(f"it inflates past the limit of {MAX_BYTES // 10**6} MB")
        self.names = self._zip.namelist()
        # Each of a name would be read as the last, whatever its size.
        if len(set(self.names)) < len(members):
            raise InputError("it has two members of the same name")

    def read(self, name: str, limit: int = MAX_BYTES) -> bytes:
        member = self._zip.getinfo(name)
        if member.file_size > limit:
            raise InputError(f"its member {name} inflates past the limit of {limit // 10**6} MB")
        # A member may lie about its size, and only these two methods stop when told to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"its member {name} is compressed by a method other than deflate")
        with self._zip.open(member) as file:
            return file.read(member.file_size)
