import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from trainshed_worker.reporting.spool import MAX_LINE_BYTES, Spool, Tee


def tee(pieces):
    """Return what reached the spool and the console, and the lines that were read."""
    shown, lines = [], []
    with tempfile.TemporaryDirectory() as folder, closing(Spool(Path(folder, "spool"), 2**30)) as spool:
        splitter = Tee(spool, shown.append, lines.append)
        for piece in pieces:
            splitter.write(piece)
        splitter.end_line()
        return (
            spool.last(spool.size),
            b"".join(shown),
            [line for line in "".join(lines).split("\n") if line],
        )


@given(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\0", b"\xc3", b"\xa9", b"\xff"]), min_size=1))
def test_bytes_stay_exact_and_lines_do_not_depend_on_how_they_arrive(pieces):
    whole = b"".join(pieces)
    assert tee(pieces) == (whole, whole, tee([whole])[2])


def test_carriage_returns_end_lines_and_colours_are_dropped():
    assert tee([b"10%\r20%\r\n\x1b[32mlast\x1b[0m"])[2] == ["10%", "20%", "last"]


def test_no_part_of_an_overlong_line_is_read_but_the_next_line_is():
    assert tee([b"x" * (MAX_LINE_BYTES + 1), b"metrics: fake=1\nnext\n"])[2] == ["next"]
