from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzzing import configure_hypothesis
from zupflow.core.flows import answers
from zupflow.core.flows.answers import UnclearAnswerError
from zupflow.core.flows.dates import parse_date

MONDAY = date(2030, 1, 7)
MENU = [["📦 Track an order", "track"], ["Talk to sales"], ["Talk to support", "help"], ["Café"]]


def parse_iso_date(text, **options):
    return parse_date(text, MONDAY, **options).isoformat()


def parse_menu_choice(text):
    return answers.parse_choice(text, MENU)


VALID_ANSWERS = {
    answers.parse_number: {
        " 12 ": 12,
        "12,5": 12.5,
        "-0.5": -0.5,
        "0,125": 0.125,
        ".5": 0.5,
        "-.5": -0.5,
        "1.234,5": 1234.5,
        "1,234,567": 1234567,
        "12,34,567": 1234567,
        "1\u00a0234,50 €": 1234.5,
        "1'000": 1000,
        "$20.": 20,
        "−3": -3,
        "１２": 12,
        "٤٢": 42,
        "Three": 3,
        "12 Euros": 12,
        "R$ 12,50": 12.5,
        "12,- €": 12,
        "٣٫٥": 3.5,
        "١٬٢٣٤": 1234,
        "–5": -5,
    },
    answers.parse_confirmation: {
        " YES! ": True,
        "Sí": True,
        "👍🏽": True,
        "✔️": True,
        "No, thanks.": False,
        "Sí, gracias": True,
        "nein danke": False,
        "да, конечно": True,
        "não, obrigado": False,
        "نعم": True,
        "नहीं": False,
        "아니요": False,
        "好的": True,
        "Yes, go ahead": True,
        "👍👍": True,
        "ok! 😊": True,
        "👎🏽 thanks": False,
        "of course not": False,
    },
    answers.parse_email: {
        "email:ada@example.com": "ada@example.com",
        " Ada@Example.COM ": "ada@example.com",
        "It is <o'neil+x@mail.example.org>.": "o'neil+x@mail.example.org",
        "<mailto:a@b.example|a@b.example>": "a@b.example",
    },
    answers.parse_phone_number: {
        "+1 (202) 555-0100": "+12025550100",
        "+49 030 1234567": "+49301234567",
        "+39 (0)6 1234 5678": "+390612345678",
        "tel: +7 8 916 123-45-67": "+79161234567",
        "0044 (0)20 7946 0000": "+442079460000",
        "\u202a202.555.0100\u202c": "2025550100",
    },
    parse_menu_choice: {"track AN order.": 0, "2": 1, "3)": 2, "HELP": 2, "cafe": 3},
    parse_iso_date: {
        "2030-03-04": "2030-03-04",
        "31.1.2030": "2030-01-31",
        "1/31/30": "2030-01-31",
        "5/5/2030": "2030-05-05",
        "March 4th, 2031": "2031-03-04",
        "the 4th of Sept": "2030-09-04",
        "4mar85": "1985-03-04",
        "4 de marzo de 2030": "2030-03-04",
        "1 jan": "2031-01-01",
        "29 feb": "2032-02-29",
        "Tomorrow!": "2030-01-08",
        "in 2 weeks": "2030-01-21",
        "friday": "2030-01-11",
        "Freitag, den 18.01.2030": "2030-01-18",
        "el viernes 11 de enero": "2030-01-11",
        "sexta-feira": "2030-01-11",
        "mar 4": "2030-03-04",
        "1º de marzo": "2030-03-01",
        "4 марта 2030 г.": "2030-03-04",
        "4 marca 2030 r.": "2030-03-04",
        "4 maart": "2030-03-04",
        "2031年3月4日": "2031-03-04",
        "3월 4일": "2030-03-04",
        "Mon 4/3/2030": "2030-03-04",
        "14 March 10 am": "2030-03-14",
        "March 14, 2031 at 10:30 p.m.": "2031-03-14",
        "14/3 10:30": "2030-03-14",
        "14.03. um 10 Uhr": "2030-03-14",
        "10 am, 14 March": "2030-03-14",
        "14 марта в 10": "2030-03-14",
        "le 14 mars à 10h30": "2030-03-14",
        "14 de marzo a las 10 de la mañana": "2030-03-14",
        "3月14日下午3点": "2030-03-14",
        "2030-03-14T10:00": "2030-03-14",
        "14-Mar-10": "2010-03-14",
        "14 March 31": "2031-03-14",
        "March 14, 85": "1985-03-14",
        "tomorrow at 3pm": "2030-01-08",
        "morgen früh": "2030-01-08",
        "heute Morgen": "2030-01-07",
        "next Monday": "2030-01-14",
        "lundi prochain": "2030-01-14",
        "в следующий понедельник": "2030-01-14",
        "this Friday afternoon": "2030-01-11",
        "this Monday": "2030-01-07",
        "Friday next week": "2030-01-18",
        "last Friday": "2030-01-04",
        "in a week": "2030-01-14",
        "dentro de 3 días": "2030-01-10",
        "через неделю": "2030-01-14",
        "3 days ago": "2030-01-04",
        "il y a 3 jours": "2030-01-04",
        "14 March @10": "2030-03-14",
        "14 March at 1400": "2030-03-14",
        "14 March 10-11am": "2030-03-14",
        "14 March 10:30am-11:30am": "2030-03-14",
        "March 4 - 3pm": "2030-03-04",
        "14 March, 3pm EST": "2030-03-14",
        "14 March 1930": "1930-03-14",
        "by 3 March": "2030-03-03",
        "around 20 March 31": "2031-03-20",
        "tomorrow after 3pm, please": "2030-01-08",
        "tomorrow between 2 and 4pm": "2030-01-08",
        "Friday night": "2030-01-11",
        "last night": "2030-01-06",
        "this evening": "2030-01-07",
        "How about next Monday?": "2030-01-14",
        "in two weeks": "2030-01-21",
        "2 weeks from now": "2030-01-21",
    },
}
UNCLEAR_ANSWERS = {
    answers.parse_number: [
        "1,234",
        "1.234",
        "1,2,3",
        "12 5",
        "1e5",
        "nan",
        "",
        "9" * 16,
        "3 or 4",
        "5k",
        "2 million",
    ],
    answers.parse_confirmation: [
        "maybe",
        "yes no",
        "not ok",
        "no problem",
        "thanks",
        "",
        "?",
        "ok ❌",
        "👍👎",
        "👍🤔",
        "sure?",
    ],
    answers.parse_email: ["ada@example", "a@b.example c@d.example", "a b", "a..b@c.example", ""],
    answers.parse_phone_number: [
        "12345",
        "call me",
        "+0123456789",
        "1" * 16,
        "+1 555 0100",
        "+999 1234567",
    ],
    parse_menu_choice: ["talk", "5", "0", "order a pizza", "", ":-1:", "$2", "<3"],
    parse_iso_date: [
        "03/04/2030",
        "31/02/2030",
        "next friday",
        "last sunday",
        "14 March 10",
        "14/3 10",
        "14 March,10",
        "14 March 10 please",
        "14 March 1030",
        "14/3 0900",
        "around 3 March 10",
        "after 3 March",
        "14-15 March",
        "March 25-26",
        "March 10 am",
        "at 3pm",
        "in days",
        "3 days",
        "march",
        "march 2030",
        "13月4日",
        "Tue 7 Jan 2030",
        "",
    ],
}


@pytest.mark.parametrize("parse", VALID_ANSWERS, ids=lambda parse: parse.__name__)
def test_natural_language_answers_are_parsed(parse):
    assert {text: parse(text) for text in VALID_ANSWERS[parse]} == VALID_ANSWERS[parse]


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parser, text) for parser in UNCLEAR_ANSWERS for text in UNCLEAR_ANSWERS[parser]],
)
def test_unclear_answer_is_rejected(parse, text):
    with pytest.raises(UnclearAnswerError):
        parse(text)


def test_parser_options_resolve_ambiguity():
    assert [answers.parse_number("1,234", mark) for mark in ("point", "comma")] == [1234, 1.234]
    assert answers.parse_number("12,5", "point") == 12.5
    assert parse_iso_date("03/04/2030", order="day_first") == "2030-04-03"
    assert parse_iso_date("03/04/2030", order="month_first") == "2030-03-04"
    assert (parse_iso_date("4 March", past=True), parse_iso_date("1/1/45", past=True)) == (
        "2029-03-04",
        "1945-01-01",
    )
    assert answers.parse_phone_number("06 20 123 4567", 36) == "+36201234567"
    assert answers.parse_phone_number("8 916 123 45 67", 7) == "+79161234567"
    assert answers.parse_phone_number("020 7946 0000", 44) == "+442079460000"
    assert (
        answers.parse_phone_number("1 202 555 0100", 1)
        == answers.parse_phone_number("202 555 0100", 1)
        == "+12025550100"
    )


def test_ambiguous_weekday_error_lists_both_dates():
    with pytest.raises(UnclearAnswerError, match="11 January 2030 or 18 January 2030"):
        parse_iso_date("next Friday")


def test_numeric_answer_matches_label_before_index():
    assert answers.parse_choice("2", [["2 nights"], ["7 nights"]]) == 0
    with pytest.raises(UnclearAnswerError):
        answers.parse_choice("2", [["10"], ["20"]])
    with pytest.raises(UnclearAnswerError):
        answers.parse_choice("-5", [["5"], ["10"]])
    assert answers.parse_choice("c++", [["C"], ["C++"], ["C#"]]) == 1


@configure_hypothesis(300)
@given(st.text(max_size=12) | st.text("0123456789.,/ -+'@²①mar", max_size=12))
def test_parsers_raise_only_unclear_answer_error(text):
    for parse in UNCLEAR_ANSWERS:
        try:
            assert parse(text) is not None
        except UnclearAnswerError as error:
            assert str(error)
