"""Escapes control characters in all text output, which quotes names from devices and files."""

import io
import os
import re
import sys

# C0 and C1 controls except tab and newline, bidirectional overrides, and surrogates. A carriage
# return is kept in CRLF, and at the start of a write, where a progress bar uses it.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff](?<!\A\r)(?<!\r(?=\n))"
)


def escape_control_characters(text: str) -> str:
    """Valid JSON stays valid: it has no raw C0 character, and `\\uXXXX` is a JSON escape."""
    return _CONTROL_CHARACTER.sub(_format_escape, text)


def _format_escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1] if match[0] < " " else f"\\u{ord(match[0]):04x}"


class _EscapingWriter(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        super().write(escape_control_characters(text))
        return len(text)


def escape_standard_streams() -> None:
    """Replaces `sys.stdout` and `sys.stderr`. Binary output to their `buffer` is unchanged."""
    os.environ["PYTHON_COLORS"] = "0"  # a traceback's colour codes would be escaped too
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            writer = _EscapingWriter(
                stream.buffer,
                # click bypasses an ASCII stream, and writes UTF-8 to its buffer.
                "utf-8" if stream.encoding == "ascii" else stream.encoding,
                stream.errors,
                line_buffering=stream.line_buffering or stream.write_through,
            )
            setattr(sys, name, writer)
