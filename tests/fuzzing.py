"""Seeded mutation of bytes, for fuzzing parsers."""

_FRAGMENTS = [
    *(bytes([byte]) for byte in b"{}[]\"'\\,:= \t\n\0#*&!|>-.09\xff"),
    *(b"nan", b"null", b"1e999", b"\\ud800", b"\xc3", b"9" * 40, b"{asset}", b"<<: "),
]


def mutate_bytes(data, rng):
    """Deletes, overwrites, inserts or repeats bytes at up to three offsets."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(data))
        end = start + rng.choice([0, 0, 1, 1, 4, 20])
        replacement = rng.choice(
            [b"", rng.choice(_FRAGMENTS), rng.randbytes(1), data[start:end] * 2]
        )
        data = data[:start] + replacement + data[end:]
    return data
