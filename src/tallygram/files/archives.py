"""Reading the members of a ZIP archive into memory."""

import copy
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from typing import IO

from tallygram.errors import FileError

MAX_MEMBER_BYTES = 1 << 30


class ZipArchive:
    """An open ZIP archive. `names` lists its members; for a duplicate name, the last is read."""

    def __init__(self, file: IO[bytes], source_name: str) -> None:
        self._source_name = source_name
        with self._translate_errors():
            self._archive = zipfile.ZipFile(file)
        self.names = list(dict.fromkeys(self._archive.namelist()))

    def read_member(self, name: str) -> bytes:
        """Return a member's content, after verifying its checksum."""
        member = self._archive.getinfo(name)
        if member.file_size > MAX_MEMBER_BYTES:
            raise FileError(
                f"{self._source_name}: {name!r:.100} has {member.file_size:,} bytes, which exceeds "
                f"the limit of {MAX_MEMBER_BYTES >> 20:,} MiB. Export its content as a table."
            )
        with self._translate_errors():
            if member.compress_type != zipfile.ZIP_ZSTANDARD:
                with self._archive.open(member) as file:
                    return file.read(member.file_size + 1)
            # `zipfile` stops after the first Zstandard frame, so read the member as if it were
            # stored uncompressed, and decompress all of its frames here.
            raw_member = copy.copy(member)
            raw_member.compress_type, raw_member.file_size = (
                zipfile.ZIP_STORED,
                member.compress_size,
            )
            del raw_member.CRC
            with self._archive.open(raw_member) as raw_file, zstd.open(raw_file) as file:
                content = file.read(member.file_size + 1)
            if zlib.crc32(content) != member.CRC:
                raise zipfile.BadZipFile(f"wrong checksum of {name!r:.100}")
            return content

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has different exception classes.
            raise FileError(
                f"{self._source_name}: the ZIP archive is truncated or corrupt ({error!s:.200}). "
                "Replace it with a complete copy."
            ) from error
