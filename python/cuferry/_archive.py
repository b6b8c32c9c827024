"""The zip archive that `torch.save` writes: a pickle, and an aligned, uncompressed record for each storage."""

from __future__ import annotations

import struct
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from cuferry import _write
from cuferry._progress import Advance

if TYPE_CHECKING:
    import torch

_LOCAL_SIGNATURE = b"PK\3\4"
# A size or an offset from here on is marked, and given in an extra field.
_ZIP64_FROM = 0xFFFFFFFF
_MARK = 0xFFFFFFFF
_ZIP64_VERSION = 45
_FIRST_DATE = 0x21


class _Record(NamedTuple):
    name: bytes
    size: int
    # Where its header begins in the archive, and how much of that is padding.
    offset: int
    padding: int

    @property
    def data_offset(self) -> int:
        return self.offset + len(self.local_header(0))

    def local_header(self, checksum: int) -> bytes:
        extra = _zip64_field(self.size, self.size) + b"FB" + struct.pack("<H", self.padding) + bytes(self.padding)
        return _LOCAL_SIGNATURE + self._common(checksum, extra) + self.name + extra

    def central_header(self, checksum: int) -> bytes:
        extra = _zip64_field(self.size, self.size, self.offset)
        start, rest = struct.pack("<4sH", b"PK\1\2", _ZIP64_VERSION), struct.pack("<10xI", _narrow(self.offset))
        return start + self._common(checksum, extra) + rest + self.name + extra

    def _common(self, checksum: int, extra: bytes) -> bytes:
        size = _narrow(self.size)
        return struct.pack("<H6xH3I2H", _ZIP64_VERSION, _FIRST_DATE, checksum, size, size, len(self.name), len(extra))


class Archive:
    """The layout of an archive from byte `start` of a file. Each storage is given as tensors that lie end to end.

    It has no `.format_version`. That record would promise PyTorch the exact layout of its own writer, and without it
    PyTorch reads each offset from the archive.
    """

    def __init__(self, pickled: bytes, storages: Sequence[Sequence[torch.Tensor]], start: int = 0) -> None:
        from torch.utils.serialization import config

        alignment = config.save.storage_alignment
        texts = {
            "data.pkl": pickled,
            "byteorder": sys.byteorder.encode(),
            "version": b"3\n",
            ".storage_alignment": str(alignment).encode(),
        }
        sizes = {name: len(text) for name, text in texts.items()}
        sizes |= {f"data/{key}": sum(tensor.nbytes for tensor in tensors) for key, tensors in enumerate(storages)}
        self._records: list[_Record] = []
        offset = 0
        for name, size in sizes.items():
            record = _Record(f"archive/{name}".encode(), size, offset, 0)
            self._records.append(record._replace(padding=-record.data_offset % alignment))
            offset = self._records[-1].data_offset + size
        self._texts, self._directory_offset = list(texts.values()), offset

        data = self._records[len(texts) :]
        self.spans = [_write.Span(start + it.data_offset, tensors) for it, tensors in zip(data, storages, strict=True)]
        self.data_size = sum(record.size for record in data)
        self.start, self.end = start, start + offset + len(self._directory([0] * len(sizes)))

    def write_headers(self, fd: int, span_checksums: list[int]) -> None:
        """Writes everything but the spans."""
        checksums = [zlib.crc32(text) for text in self._texts] + span_checksums
        texts = self._texts + [b""] * len(self.spans)
        for record, checksum, text in zip(self._records, checksums, texts, strict=True):
            _write.write_bytes(fd, self.start + record.offset, record.local_header(checksum) + text)
        _write.write_bytes(fd, self.start + self._directory_offset, self._directory(checksums))

    def _directory(self, checksums: list[int]) -> bytes:
        entries = b"".join(map(_Record.central_header, self._records, checksums))
        count, size, offset = len(self._records), len(entries), self._directory_offset
        end64 = struct.pack("<4sQ2H8x4Q", b"PK\6\6", 44, _ZIP64_VERSION, _ZIP64_VERSION, count, count, size, offset)
        locator = struct.pack("<4s4xQI", b"PK\6\7", offset + size, 1)
        count = min(count, 0xFFFF)
        end = struct.pack("<4s4x2H2I2x", b"PK\5\6", count, count, _narrow(size), _narrow(offset))
        return entries + end64 + locator + end


def write(files: Mapping[int, Sequence[Archive]], advance: Advance, durable: bool, checksums: bool) -> None:
    """Writes each file's archives, and all the files at once."""
    _write.reserve({fd: archives[-1].end for fd, archives in files.items()})
    spans = {fd: [span for archive in archives for span in archive.spans] for fd, archives in files.items()}
    for fd, sums in _write.write(spans, advance, durable, checksums).items():
        rest = iter(sums)
        for archive in files[fd]:
            archive.write_headers(fd, [next(rest) for _ in archive.spans])


class Extent(NamedTuple):
    offset: int
    size: int


def storages(file: IO[bytes]) -> dict[str, Extent] | None:
    """Where each storage lies, by its record's name. None unless this is a sound archive that can be read in place."""
    file.seek(0)
    if file.read(len(_LOCAL_SIGNATURE)) != _LOCAL_SIGNATURE:
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
            if len(records) != len(archive.infolist()) or not all(map(_is_plain, records.values())):
                return None
            end = archive.start_dir
        extents = {}
        # Each must end before the next begins.
        for name, info in sorted(records.items(), key=lambda item: -item[1].header_offset):
            file.seek(info.header_offset)
            signature, name_size, extra_size = struct.unpack("<4s22x2H", header := file.read(30))
            extents[name] = Extent(info.header_offset + len(header) + name_size + extra_size, info.file_size)
            if signature != _LOCAL_SIGNATURE or sum(extents[name]) > end:
                return None
            end = info.header_offset
        if _byte_order(file, extents.get("byteorder")) != sys.byteorder.encode():
            return None
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        return None
    return {name: extent for name, extent in extents.items() if name.startswith("data/")}


def _is_plain(record: zipfile.ZipInfo) -> bool:
    is_encrypted = record.flag_bits & 1
    is_stored = record.compress_type == zipfile.ZIP_STORED and record.compress_size == record.file_size
    return is_stored and not is_encrypted and record.header_offset >= 0


def _byte_order(file: IO[bytes], record: Extent | None) -> bytes:
    from torch.serialization import LoadEndianness, get_default_load_endianness

    if record is None:
        return b"big" if get_default_load_endianness() is LoadEndianness.BIG else b"little"
    file.seek(record.offset)
    return file.read(min(record.size, 8))


def _narrow(number: int) -> int:
    return _MARK if number >= _ZIP64_FROM else number


def _zip64_field(*numbers: int) -> bytes:
    wide = [number for number in numbers if number >= _ZIP64_FROM]
    return struct.pack(f"<2H{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""
