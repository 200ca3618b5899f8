import json

import pytest

from zupflow.core.formats.documents import DocumentError, read_document


def test_yaml_retains_labels_as_strings_and_records_line_numbers():
    text = "\ufeff# note\r\nlabels:\r\n  - yes\r\n"
    text += "  - on: [no, 007, +15550100, 2030-01-02, 1.5, true]\r\n"
    document = read_document(text.encode())
    assert document.value == {
        "labels": ["yes", {"on": ["no", "007", "+15550100", "2030-01-02", 1.5, True]}]
    }
    assert (
        document.find_line_number("labels[1].on")
        == document.find_line_number(["labels", 1, "absent"])
        == 4
    )


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_document_matches_json_loads(indent):
    value = {"a": ["🙂 é\t/", 1e-07, -3, None, "true"], "b": {}}
    assert read_document(json.dumps(value, indent=indent).encode()).value == value


def test_anchors_and_merge_keys_are_resolved():
    assert read_document("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}").value["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('prompt: "Thanks for order #1042."', "Thanks for order #1042."),
        ("prompt: |-\n  Order #1042", "Order #1042"),
        ("prompt: Learn C# at https://a.example/#top", "Learn C# at https://a.example/#top"),
        ("prompt: Thanks for the order  # shown last", "Thanks for the order"),
        ("prompt: Hello\n#variable: name", "Hello"),
        ("type: input # asks a question", "input"),
        ("type: input #asks a question", "input"),
        ("name: Support # comment", "Support"),
        ("name: Support bot # shown in the Console", "Support bot"),
        ("prompt: What is your name? # asked once", "What is your name?"),
        ("instructions: Be brief. # 2 sentences", "Be brief."),
        ("when: amount > 50 # in dollars", "amount > 50"),
        ("cron: 0 9 * * 1-5 # 9 on weekdays", "0 9 * * 1-5"),
        ("timezone: Europe/Berlin # the office", "Europe/Berlin"),
        ("duration: 2h # 2 hours", "2h"),
        ("keywords:\n  - Help # in any case", ["Help"]),
        ("seconds: 5 #at most", 5),
        ("config: #the settings\n  a: 1", {"a": 1}),
        ("note: # none yet", None),
        ("config: {a: , b : 1}", {"a": None, "b": 1}),
        ("both: [&greeting Hello, *greeting]", ["Hello", "Hello"]),
    ],
)
def test_quoted_text_and_unambiguous_comments_are_accepted(text, expected):
    assert list(read_document(text).value.values()) == [expected]


EXPONENTIAL_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("data", "line", "expected_message"),
    [
        (b"a: 1\nb: 2\na: 3", 3, "also on line 1"),
        (b"a: 1\ntext: {{ flow.name }}", 2, "in quotes"),
        (b"a:\n\tb: 2", 2, "spaces, not tabs"),
        (b"a: 1\ntext: Note: this", 2, "colon in quotes"),
        (b"a: 1\nprompt: Thanks for order #1042.", 2, "drop `#1042.`"),
        ("\ufeffa: \U0001f642\r\nb: Order  #7\r\n", 2, "drop `#7`"),
        (b"a: 1\ntext: press # to continue", 2, "drop `# to continue`"),
        (b"a:\n  - We are # 1", 2, "drop `# 1`"),
        (b"a: 1\nname: Store # 12", 2, "drop `# 12`"),
        (b"a: 1\nsubject: Order # {{ flow.order }}", 2, "drop `# {{"),
        (b"a: 1\ngreeting: Then press # to continue", 2, "drop `# to continue`"),
        (b"a: 1\ntext: Thanks! #blessed", 2, "drop `#blessed`"),
        (b"a: 1\nnote: #urgent\nb: 2", 2, "drop `#urgent`"),
        (b"a:\n  - #urgent\n  - b", 2, "drop `#urgent`"),
        (b"a: 1\nprompt: Thanks for order\n  #1042.", 2, "drop `#1042.`"),
        (b"a: 1\nset: {greeting: Hello, world}", 2, "comma in quotes"),
        (b"a: 1\ntext: &more to come", 2, "drop `&more`"),
        (b"a: 1\n b: 2", 2, "not valid"),
        (b"a: 1\nb: caf\xe9", 2, "UTF-8"),
        (b"a: 1\nb: \x00", 2, "control character"),
        (b"a: &a [*a]", 1, "anchor"),
        (b"a: !!python/name:len", 1, "quotes"),
        (b"a: 1\n---\nb: 2", 3, "one document"),
        (b"# nothing", 1, "empty"),
        (b"[" * 100, 1, "levels"),
        (EXPONENTIAL_ALIASES.encode(), 7, "aliases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_document_error_has_line_number(data, line, expected_message):
    with pytest.raises(DocumentError, match=expected_message) as raised:
        read_document(data)
    assert raised.value.line == line
