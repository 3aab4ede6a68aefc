import pytest
from hypothesis import given
from hypothesis import strategies as st

from sessync.sync.memory.merge import merge_text, merge_trees

texts = st.lists(
    st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"d\n", b"\n", b"\xff\n"]), max_size=8
).map(b"".join)


@pytest.mark.parametrize(
    ("base", "one", "other", "merged", "clean"),
    [
        ("a b c", "A b c", "a b C", "A b C", True),
        ("a b c", "b c", "a b c d", "b c d", True),
        ("a b c", "a X c", "a X c d", "a X c d", True),
        ("a b c", "a X c", "a Y c", "a X Y c", False),
        ("a b c", "a c", "a B c", "a B c", False),
        ("a", "a x", "a y", "a x y", False),
        ("", "title x", "title y", "title x y", False),
    ],
)
def test_lines_merge(base, one, other, merged, clean):
    def text(words):
        return "".join(f"{word}\n" for word in words.split()).encode()

    assert merge_text(text(base), text(one), text(other)) == (text(merged), clean)


def test_last_lines_without_a_newline_are_not_glued_together():
    assert merge_text(b"a", b"a\nx", b"a\ny")[0] == b"a\nx\ny\n"


def test_an_edit_beats_a_delete_and_a_delete_beats_no_change():
    base, edited = {"kept": b"1", "gone": b"1"}, {"kept": b"2", "gone": b"1"}
    assert merge_trees(base, {}, edited) == merge_trees(base, edited, {}) == ({"kept": b"2"}, set())


@given(texts, texts)
def test_a_change_on_one_side_is_taken_as_it_is(base, changed):
    assert merge_text(base, base, changed) == merge_text(base, changed, base) == (changed, True)
    assert merge_text(base, changed, changed) == (changed, True)


@given(texts, texts, texts, texts, texts)
def test_no_new_line_is_lost_or_doubled(base, before, after, other_before, other_after):
    one, other = before + b"one\n" + after, other_before + b"other\n" + other_after
    lines = merge_text(base, one, other)[0].splitlines()
    assert (lines.count(b"one"), lines.count(b"other")) == (1, 1)
