"""Ways to damage the bytes of a file."""

from hypothesis import strategies as st

_EXTREMES = [bytes(8), b"\xff" * 8, b"\xff\xff\xff\x7f", b"9" * 12, b"-1", b"(", b"'", b'"', b"["]


@st.composite
def damaged(draw, content, others=()):
    """After up to three edits. `others` are whole files, that parts or all of it may come from."""
    for _ in range(draw(st.integers(1, 3))):
        # Headers, tables and seals lie at the ends.
        at = draw(st.integers(0, len(content)) | st.integers(-200, 200)) % (len(content) + 1)
        other = draw(st.sampled_from([content, *others]))
        piece = draw(st.binary(min_size=1, max_size=16) | st.sampled_from(_EXTREMES))
        flipped = bytes(byte ^ 1 << draw(st.integers(0, 7)) for byte in content[at : at + 1])
        edits = {
            "flip": content[:at] + flipped + content[at + 1 :],
            "overwrite": content[:at] + piece + content[at + len(piece) :],
            "insert": content[:at] + piece + content[at:],
            "delete": content[:at] + content[at + len(piece) :],
            "truncate": content[:at],
            "extend": content + piece,
            "splice": content[:at] + other[at:],
            "join": content + other,
            "swap": other,
        }
        content = edits[draw(st.sampled_from([*edits]))]
    return content
