"""Every byte of a compressed input belongs to a valid stream, or reading fails."""

import bz2
import gzip
import io
import lzma
import random
import sys
from compression import zstd

import pytest
from fuzzing import fuzz_parser

import tallygram as tg
from tallygram.files.reading import open_input
from tallygram.files.writing import write_atomically

FIRST_CONTENT, SECOND_CONTENT = b"red fox\n" * 50, b"grey owl\n" * 50
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}
compress_xz = COMPRESSORS["xz"]


@pytest.fixture(params=["file", "stdin"])
def decompress(request, write_file, monkeypatch):
    def read_content(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        with open_input(
            str(write_file("input", content)) if request.param == "file" else "-"
        ) as source:
            return b"".join(source.chunks)

    return read_content


@pytest.fixture(params=COMPRESSORS)
def compress(request):
    return COMPRESSORS[request.param]


def test_concatenated_streams_are_all_read(compress, decompress):
    large_content = random.Random(0).randbytes(150_000) + b"a" * 700_000
    parts = [FIRST_CONTENT, b"", large_content, SECOND_CONTENT, b""]
    assert decompress(b"".join(map(compress, parts))) == b"".join(parts)


def test_damage_at_the_start_of_the_second_stream_is_an_error(compress, decompress):
    for index in range(3):
        second_stream = bytearray(compress(SECOND_CONTENT))
        second_stream[index] ^= 0x55
        with pytest.raises(tg.FileError, match="truncated or corrupt"):
            decompress(compress(FIRST_CONTENT) + second_stream)


def test_truncation_anywhere_in_the_second_stream_is_an_error(compress, decompress):
    second_stream = compress(SECOND_CONTENT)
    for size in range(1, len(second_stream)):
        with pytest.raises(tg.FileError, match="truncated or corrupt"):
            decompress(compress(FIRST_CONTENT) + second_stream[:size])


@pytest.mark.parametrize(
    "trailing_bytes", [b"a\n", SECOND_CONTENT, b"\0" * 8 + SECOND_CONTENT], ids=len
)
def test_text_after_the_last_stream_is_an_error(compress, decompress, trailing_bytes):
    with pytest.raises(tg.FileError, match="truncated or corrupt"):
        decompress(compress(FIRST_CONTENT) + trailing_bytes)


@pytest.mark.parametrize("padding_size", [4, 12, 300_000])
@pytest.mark.parametrize("name", ["xz", "gz"])
def test_padding_is_skipped(name, padding_size, decompress):
    streams = [
        COMPRESSORS[name](part) + bytes(padding_size) for part in (FIRST_CONTENT, SECOND_CONTENT)
    ]
    assert decompress(b"".join(streams)) == FIRST_CONTENT + SECOND_CONTENT


def test_misaligned_xz_padding_is_an_error(decompress):
    with pytest.raises(tg.FileError, match="padding of 3 bytes"):
        decompress(compress_xz(FIRST_CONTENT) + bytes(3) + compress_xz(SECOND_CONTENT))


def test_training_reads_padded_xz_and_rejects_corrupt_xz(cli, write_file, tmp_path):
    padded = write_file(
        "padded.xz", compress_xz(FIRST_CONTENT) + bytes(4) + compress_xz(SECOND_CONTENT)
    )
    assert tg.train(padded).vocabulary[3:] == ("red", "fox", "grey", "owl")
    damaged = write_file(
        "damaged.xz", compress_xz(FIRST_CONTENT) + b"X" + compress_xz(SECOND_CONTENT)[1:]
    )
    outcome = cli("train", damaged, "-o", tmp_path / "model.arpa")
    assert (outcome.status, (tmp_path / "model.arpa").exists()) == (1, False)
    assert "damaged.xz: the compressed data is truncated or corrupt" in outcome.messages[-1]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_changed_byte_in_compressed_output_is_detected(suffix, tmp_path, decompress):
    content, path = random.Random(0).randbytes(2000), tmp_path / f"output.{suffix}"
    with write_atomically(str(path)) as file:
        file.write(content)
    compressed = bytearray(path.read_bytes())
    assert decompress(bytes(compressed)) == content
    compressed[1000] ^= 1
    with pytest.raises(tg.FileError, match="corrupt"):
        decompress(bytes(compressed))


def test_zstd_model_has_the_checksum_flag(sample_text_path, tmp_path):
    tg.train(sample_text_path).save(path := tmp_path / "model.arpa.zst")
    assert path.read_bytes()[4] & 0b100  # Content_Checksum_flag of the frame header, RFC 8878.
    assert zstd.decompress(path.read_bytes()).endswith(b"\\end\\\n")


@pytest.mark.fuzz
def test_fuzz_concatenated_streams(write_file):
    """A damaged file gives an error or complete streams, never a partial stream or other bytes."""

    def read_streams(content):
        with open_input(str(write_file("input", content))) as source:
            actual = b"".join(source.chunks)
        assert actual == content or not actual.replace(FIRST_CONTENT, b"").replace(
            SECOND_CONTENT, b""
        )

    samples = [
        compress(FIRST_CONTENT) + compress(SECOND_CONTENT) for compress in COMPRESSORS.values()
    ]
    fuzz_parser(
        read_streams,
        [*samples, compress_xz(FIRST_CONTENT) + bytes(8) + compress_xz(SECOND_CONTENT)],
    )
