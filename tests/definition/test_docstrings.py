import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.definition.calling import define, properties
from toolrail._signature.docstring_styles import parse_any_style
from toolrail._signature.docstrings import parse_docstring

STYLES = {
    "google": """Book a room.

        Args:
            room (int): The room's
                number.
            guest: Who stays.

        Returns:
            guest: Not a parameter.
        """,
    "google, flat": "Book a room.\n\nArgs:\nroom: The room's\nnumber.\nguest: Who stays.\nReturns:\nx",
    "numpy": """Book a room.

        Parameters
        ----------
        room : int
            The room's
            number.

            .. versionadded:: 2.0
        guest
            Who stays.

        Examples
        --------
        >>> book(1)
        """,
    "sphinx": """Book a room.

        :param int room: The room's
            number.
        :param guest: Who **stays**.
        :type guest: str
        :raises KeyError: Never.
        """,
    "epydoc": "Book a room.\n\n@param room: The room's number.\n@param guest: Who stays.",
    "dashes": "Book a room.\n\nroom -- The room's\n   number.\nguest -- Who stays.",
    "clinic": "Book a room.\n\n  room\n    The room's number.\n  guest\n    Who stays.",
    "markdown": "Book a room.\n\n## Parameters\n\n- `room`: The room's number.\n- `guest`: Who stays.",
    "crlf": "Book a room.\r\n\r\n  Args:\r\n    room: The room's number.\r\n    guest: Who stays.\r\n",
}


def with_doc(text):
    def book(room: int, guest: str): ...

    book.__doc__ = text
    return define(book)


@pytest.mark.parametrize("style", STYLES)
def test_styles(style):
    spec = with_doc(STYLES[style])
    texts = [schema["description"] for schema in spec.json_schema()["properties"].values()]
    assert [spec.description, *texts] == ["Book a room.", "The room's number.", "Who stays."]


def test_markup_and_examples_are_dropped_and_warnings_kept():
    spec = with_doc("""Book a :class:`~hotel.Room` for ``2 * n`` *nights*, as `terms <https://x.test>`_ say.

        >>> book(1)
        'done'

        ```python
        book(2)
        ```

        Args:
            room: Matches *.txt and a*b*c.

        Warning: It charges the card.
        """)
    assert spec.description == (
        "Book a hotel.Room for 2 * n nights, as terms say.\n\nWarning: It charges the card."
    )
    assert spec.json_schema()["properties"]["room"]["description"] == "Matches *.txt and a*b*c."


def test_prose_about_a_parameter_is_added_to_its_entry():
    spec = with_doc("Book a room.\n\n`room` must be clean.\n\nArgs:\n    room: Its number.")
    assert spec.description == "Book a room."
    assert spec.json_schema()["properties"]["room"]["description"] == "Its number. room must be clean."


def test_a_manual_is_cut_at_a_sentence():
    spec = with_doc("Words go on. " * 10_000 + "\n\nArgs:\n    room: " + "More. " * 1000)
    assert 512 < len(spec.description) <= 1024 and spec.description.endswith("on.")
    assert len(spec.json_schema()["properties"]["room"]["description"]) <= 512
    assert "cut" in spec.notes[0]


@pytest.mark.parametrize("piece", [" ", "(", "*a ", "`a ", ":a", "[a", ") "])
def test_a_huge_line_of_markup_is_bounded(piece):
    line = f"room {piece * 100_000}`*"
    assert len(with_doc(f"{line}\n\nArgs:\n    {line}").description) <= 1024


PIECES = ["Args:", "room", ":", " ", "    ", "\n", "---", ":param ", "`", "*", "(", ")", "book(", ">>>", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_text_gives_a_bounded_description(pieces):
    assert len(with_doc("".join(pieces)).description) <= 1024


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ('Book a <a href="/rooms">room</a> or a [suite](/api/suites#top).', "Book a room or a suite."),
        ("\nBook a room. For example::\n\n    book(1)", "Book a room."),
        ("Book a room.\n\nE.g.:\n\n>>> book(1)", "Book a room."),
        ("Escape <a> tags in rooms[0](x).", "Escape <a> tags in rooms[0](x)."),
    ],
)
def test_links_and_the_lead_in_to_an_example(written, shown):
    assert with_doc(written).description == shown


def test_one_entry_may_describe_several_parameters():
    def resize(path: str, width: int, height: int):
        """Resize an image.

        Args:
            path: The file.
            width and height: In pixels.
        """

    texts = [each["description"] for each in properties(resize).values()]
    assert texts == ["The file.", "In pixels.", "In pixels."]


WORDS = st.lists(
    st.sampled_from(["a", "b c", " ", ".", ".. ", "f(x)", "--", "Args", "é", ":", "*"]), max_size=3
)
TEXTS = WORDS.map(lambda words: "x" + "".join(words)) | WORDS.map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TEXTS, st.lists(st.tuples(st.sampled_from(["a", "b", "Returns"]), TEXTS), max_size=2), st.booleans())
def test_a_simple_docstring_reads_as_any_other_does(summary, entries, has_returns):
    args = "".join(f"\n        {name}: {text}" for name, text in entries)
    text = (
        summary
        + (args and f"\n\n    Args:{args}")
        + "\n\n    Returns:\n        A b." * has_returns
        + "\n    "
    )
    assert parse_docstring(text, "f", ["a", "b"]) == parse_any_style(text, "f", ["a", "b"])


def test_a_simple_docstring_does_not_need_the_full_reader(monkeypatch):
    monkeypatch.delattr("toolrail._signature.docstring_styles.parse_any_style")
    doc = parse_docstring("Add.\n\n    Args:\n        a: The first.\n\n    Returns:\n        The sum.\n    ")
    assert (doc.description, doc.entries["a"].text) == ("Add.", "The first.")


def test_entries_at_the_margin_may_run_over_several_lines():
    doc = parse_docstring(
        "Split.\n\nArguments:\n\ntext: What to\n    split.\n\nlimit: How often.\n\nGives a list."
    )
    assert {name: entry.text for name, entry in doc.entries.items()} == {
        "text": "What to split.",
        "limit": "How often.",
    }
