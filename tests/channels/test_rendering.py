import html
import re
from random import Random

import pytest

from tests.support.telegram import extract_visible_text
from zupflow.adapters.channels.common import markdown
from zupflow.adapters.channels.common.splitting import count_utf16_units, split_text
from zupflow.adapters.channels.slack import rendering as slack
from zupflow.adapters.channels.telegram import rendering as telegram
from zupflow.core.chat.channels import Button, Media, OutgoingMessage
from zupflow.core.formats.markdown import MAX_PARSED_CHARACTERS

NOISE = [
    *("*", "**", "_", "~~", "`", "```", "\n```py\n", "\n", "\n\n", " ", "\n> ", "\n- ", "\n1. "),
    *("\n# ", "\n---\n", "|", "\n\n|a|b|\n|-|-|\n|c|d|\n", "<", ">", "&", "&lt;", "\\", '"', "["),
    *("<b>", "<!channel>", "&lt;!here&gt;", "<@U1>", "[x](!everyone)", "[a](https://e.co/?a&b=|)"),
    *("![](https://e.co/i.png)", "<https://e.co>", "😀", "👩‍👩‍👧", "é", "漢字", "\x00", "\ud83d"),
]


def render_parts(provider, text, **fields):
    return provider.render_message(OutgoingMessage("out", text, **fields))


@pytest.mark.parametrize(
    ("source", "in_html", "in_mrkdwn"),
    [
        ("**b** *i* ~~s~~ `c`", "<b>b</b> <i>i</i> <s>s</s> <code>c</code>", "*b* _i_ ~s~ `c`"),
        ("**a *b* c**", "<b>a <i>b</i> c</b>", "*a _b_ c*"),
        ("**a\nb**", "<b>a\nb</b>", "*a*\n*b*"),
        ("# The **plan**\nGo", "<b>The plan</b>\n\nGo", "*The plan*\n\nGo"),
        ("1 < 2 & <b>", "1 &lt; 2 &amp; &lt;b&gt;", None),
        ("snake_case and **open", "snake_case and **open", None),
        ("- a\n  - b\n- c\n\n3. x\n3. y", "• a\n    • b\n• c\n\n3. x\n4. y", None),
        ("42.", "42.", None),
        ("**发货时间：**周五", "<b>发货时间：</b>周五", "*发货时间：*\u200b周五"),
        (
            "は~~「古」~~と*(新)*だ",
            "は<s>「古」</s>と<i>(新)</i>だ",
            "は\u200b~「古」~\u200bと\u200b_(新)_\u200bだ",
        ),
        ("文件*.txt和*.md", "文件*.txt和*.md", None),
        ("单价 * 数量 * 2", "单价 * 数量 * 2", None),
        ("> a\n>\n> > b\n\nc", "<blockquote>a\n\nb</blockquote>\n\nc", "> a\n> \n> b\n\nc"),
        (
            "[a](https://e.co?b&c)",
            '<a href="https://e.co?b&amp;c">a</a>',
            "<https://e.co?b&amp;c|a>",
        ),
        ("[](http://e.co)", '<a href="http://e.co">http://e.co</a>', "<http://e.co|http://e.co>"),
        ("[you](tg://user?id=1)", "you (tg://user?id=1)", None),
        ("[only]: https://e.co", "[only]: https://e.co", None),
        (
            "```py\na<b\n```",
            '<pre><code class="language-py">a&lt;b</code></pre>',
            "```\na&lt;b\n```",
        ),
        ("|a|b|\n|-|-|\n|**long**|c|", "<pre>a     b\nlong  c</pre>", "```\na     b\nlong  c\n```"),
    ],
)
def test_markdown_is_converted(source, in_html, in_mrkdwn):
    assert [part.markup for part in render_parts(telegram, source)] == [in_html]
    assert [part.markup for part in render_parts(slack, source)] == [in_mrkdwn or in_html]


def test_plain_text_is_not_converted():
    (part,) = render_parts(slack, "*a* <!here>", format="plain")
    assert slack.build_content_fields(part)["text"] == "*a* &lt;!here&gt;"
    assert slack.build_content_fields(part)["mrkdwn"] is False
    assert render_parts(telegram, "*a* <b>", format="plain")[0].markup == "*a* &lt;b&gt;"


def test_plain_fallback_keeps_link_urls():
    assert (
        render_parts(telegram, "**See** [this](https://e.co)")[0].plain == "See this (https://e.co)"
    )


def test_code_block_is_split_at_line_boundaries_and_reopened():
    lines = [f"    line_{number} = {number}" for number in range(600)]
    source = "```py\n" + "\n".join(lines) + "\n```"
    for provider, start, end in ((telegram, "<pre>", "</pre>"), (slack, "```\n", "\n```")):
        split = render_parts(provider, source)
        assert all(part.markup.startswith(start) and part.markup.endswith(end) for part in split)
        assert len(split) > 2 and "\n".join(part.plain for part in split).split("\n") == lines


@pytest.mark.parametrize("unit", ["😀", "👩‍👩‍👧", "e\u0301", "👍🏽"])
def test_split_never_divides_a_character(unit):
    split = list(split_text("x" + unit * 500, 101))
    assert "".join(split) == "x" + unit * 500
    assert all(count_utf16_units(p) <= 101 and not p.lstrip("x").replace(unit, "") for p in split)


def test_parts_use_the_full_length_limit():
    assert [len(render_parts(telegram, "😀" * count)) for count in (2048, 2049)] == [1, 2]


def test_text_over_the_caption_limit_is_posted_after_the_image():
    media = Media("image", "https://e.co/i.png")
    assert [(p.plain, p.media) for p in render_parts(telegram, "Look", media=media)] == [
        ("Look", media)
    ]
    picture, text = render_parts(telegram, "x" * 1025, media=media, buttons=(Button("OK", "ok"),))
    assert (picture.plain, picture.media, picture.buttons) == ("", media, ())
    assert (len(text.plain), text.media, len(text.buttons)) == (1025, None, 1)


@pytest.mark.parametrize("source", [">" * 500 + " deep", "*" * 3000 + "deep" + "*" * 3000])
def test_deep_nesting_loses_no_text(source):
    assert "deep" in "".join(part.plain for part in render_parts(telegram, source))


def test_repeated_link_reference_does_not_multiply_posts():
    source = f"[a]: https://e.co/{'x' * 900}\n\n" + "[a] " * 2000
    assert len(render_parts(telegram, source)) == 3


def test_lists_nested_to_any_depth_keep_their_last_item():
    for depth in range(1, 25):
        source = "\n".join(f"{'  ' * level}- item{level}" for level in range(depth))
        assert render_parts(telegram, source)[0].plain.endswith(f"item{depth - 1}")


def test_text_over_the_parse_limit_is_sent_unparsed():
    source = "**a** " * (MAX_PARSED_CHARACTERS // 5)
    assert " ".join(part.plain for part in render_parts(slack, source)) == source.strip()


@pytest.mark.parametrize(
    "unit", ["![", "![$$$$$$$$", "*a* ", "_a_ ", "`a` ", "- - a\n", "1. 1. a\n", "a\r"]
)
def test_text_over_the_delimiter_limit_is_not_parsed(unit, monkeypatch):
    monkeypatch.setattr("zupflow.core.formats.markdown._PARSER", None)
    source = unit * (MAX_PARSED_CHARACTERS // len(unit))
    assert markdown.parse_spans(OutgoingMessage("out", source)) == [markdown.Span(source)]


def test_long_reply_with_typical_markup_is_converted():
    paragraph = "- **A point**, with `some_code` and a [link](https://e.co). " + "More words. " * 4
    assert not any("**" in part.plain for part in render_parts(slack, f"{paragraph}\n" * 300))


@pytest.mark.parametrize("seed", range(40))
def test_random_text_renders_to_valid_parts_without_loss_or_mentions(seed):
    random = Random(seed)
    words = [f"w{number}w" for number in range(random.choice([5, 50, 1200]))]
    noise = random.sample(NOISE, random.randint(2, len(NOISE)))
    source = "".join(f"{''.join(random.choices(noise, k=2))} {word} " for word in words)
    full_text = "".join(span.text for span in markdown.parse_spans(OutgoingMessage("out", source)))
    rendered = []
    for part in render_parts(telegram, source):
        rendered.append(extract_visible_text(part.markup))
        assert rendered[-1].strip() and len(part.markup.encode()) <= 32768
        assert count_utf16_units(rendered[-1]) <= count_utf16_units(part.plain) <= 4096
    assert "".join("".join(rendered).split()) == "".join(full_text.split())
    sent = []
    for part in render_parts(slack, source, buttons=(Button("OK", "ok"),)):
        for content in (
            slack.build_content_fields(part, plain_only=True),
            slack.build_content_fields(part),
        ):
            assert count_utf16_units(content["text"]) <= 3000
            assert not re.search("<(?!https?://)", content["text"])
            for text in (block["text"] for block in content["blocks"] if "text" in block):
                assert text["type"] == "plain_text" or text["verbatim"]
        sent.append(html.unescape(content["text"]))
    retained_words = re.findall(r"w\d+w", full_text)
    assert re.findall(r"w\d+w", " ".join(sent)) == retained_words
    # Markdown itself hides only what follows a fence's opening, and a table's surplus cells.
    assert retained_words == words or "``" in source or "|" in source or "~~~" in source


def test_contact_links_keep_their_address():
    source = "[Write](mailto:a@e.co?subject=Hi), <b@e.co> or [call](tel:+15550100)"
    assert (
        render_parts(telegram, source)[0].markup == "Write (a@e.co), b@e.co or call (tel:+15550100)"
    )
    assert render_parts(slack, source)[0].markup == (
        "<mailto:a@e.co?subject=Hi|Write>, <mailto:b@e.co|b@e.co> or call (tel:+15550100)"
    )
