"""Tests contact masking. All addresses and numbers are fictional."""

import json
from pathlib import Path

import polars as pl
import pytest

from fairbios.bios.assembly.bios_table import (
    mask_row_contacts,
    mask_table_contacts,
    mask_url_column,
)
from fairbios.bios.rewriting.contacts import CONTACT_PREFILTER_PATTERN, mask_contacts

FORM_SETS = json.loads(Path(__file__).with_name("contact_forms.json").read_bytes())


@pytest.mark.parametrize("kind", ["phone", "email"])
@pytest.mark.parametrize("form_set", FORM_SETS)
def test_masks_every_form_in_every_sentence(form_set, kind):
    for sentence in form_set[kind]["sentences"]:
        texts = [sentence.format(form.removeprefix("mailto:")) for form in form_set[kind]["forms"]]
        expected = sentence.format(f"[{kind}]")
        assert [text for text in texts if mask_contacts(text) != expected] == []
        assert pl.Series(texts).str.contains(CONTACT_PREFILTER_PATTERN).all()


@pytest.mark.parametrize(
    "address",
    [
        "nancy.lee@example.org",
        "N_Lee+work@mail.example.co.uk",
        "o'brien@example.org",
        "josé@exämple.org",
        "nancy [at] example [dot] org",
        "nancy(AT)example.org",
    ],
)
def test_masks_email_addresses(address):
    assert mask_contacts(f"Write to {address}. Thanks.") == "Write to [email]. Thanks."


@pytest.mark.parametrize(
    "number",
    [
        "(555) 555-0142",
        "(555)555-0142",
        "555-555-0142",
        "555.555.0142 x12",
        "555 555 0142",
        "1-800-555-0142",
        "+1 (555) 555-0142",
        "+15555550142",
        "+44 (0)20 7946 0958",
        "(+44) 20 7946 0958",
        "0044 20 7946 0958",
        "020 7946 0958",
        "(02) 5550 1234",
        "01 99 00 67 89",
    ],
)
def test_masks_phone_numbers_by_format(number):
    assert mask_contacts(f"Try {number}, any day.") == "Try [phone], any day."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tel: 5555550142", "Tel: [phone]"),
        ("Call her at 555-0142.", "Call her at [phone]."),
        ("Tel: 98765-4321, fax 555.0142", "Tel: [phone], fax [phone]"),
        ("Bookings415-555-0142 on weekdays.", "Bookings[phone] on weekdays."),
        ("Call her today415.555.0142", "Call her today[phone]"),
        ("Leeds0113 496 0782Email", "Leeds[phone]Email"),
        (
            "To book a session, text Nadia on 4155550142.",
            "To book a session, text Nadia on [phone].",
        ),
        ("Call 415-555-0142 24 hours a day.", "Call [phone] 24 hours a day."),
        ("Ithaca, NY 14850 (607) 555-0142", "Ithaca, NY 14850 [phone]"),
        ("On 12/03/2019 415-555-0142 (2019)", "On 12/03/2019 [phone] (2019)"),
        (
            "Dr. Grant: 415-555-0142. Boise, ID 208-555-0142",
            "Dr. Grant: [phone]. Boise, ID [phone]",
        ),
        ("Tel 020 7946 0958 / 020 7946 0959", "Tel [phone] / [phone]"),
        ("The desk (415-555-0142) is open.", "The desk ([phone]) is open."),
        ("Tel.555-555-0142/555-555-0143", "Tel.[phone]/[phone]"),
    ],
)
def test_masks_phone_numbers_by_context(text, expected):
    assert mask_contacts(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "From 1999-2004, in 2001 2002 2003 and on 01/02/2019 or 2019-02-01.",
        "On call 2001-2004.",
        "ISBN 978-0-306-40615-7, ISBN 0-306-40615-2, ISSN 0317-8471.",
        "doi 10.1000/182.2019.123456 and 10.1000/555-555-0142, pp. 234-245 2010.",
        "It cost $1,200,000, €250 000 or 1 250 000 francs.",
        "License No. 555-555-0142, NPI 1234567890, ORCID 0000-0002-1825-0097.",
        "Europe, 900-1500, Nature 65 (12) 1234-1256, pages 2345-2367, 3000 – 3500 pieces.",
        "NSF grant 0812345678, ESRC RES-061-25-0391, Grant No. 415-555-0142, award 31171639.",
        "The NPI Number for Nancy Lee is 1922110469. See example.org/photos/2967031093.",
        "At 40.7127753, -74.0059728, from 192.168.100.200, on 2009-10-27 12:08:57.",
        "She blogs at example.org, and is a columnist at example.com. See her work at example.net.",
        "She writes for Slate at Example.com. Contact her at example.org or on Twitter @nancy.lee.",
        "She is a stay-at-home mother and a DJ @ Example. See logo@2x.png.",
        "Boston, MA 02115-1234. Follow @handle.",
    ],
)
def test_non_phone_numbers_are_unchanged(text):
    assert mask_contacts(text) == text


@pytest.mark.parametrize(
    "address",
    ["nancy at example dot org", "n dot lee AT mail DOT example DOT edu", "n @ example.org"],
)
def test_masks_spelled_out_email_addresses(address):
    assert mask_contacts(f"Write to {address} today.") == "Write to [email] today."


def test_sentence_with_at_and_dot_is_unchanged():
    text = "She worked at a dot com firm, and later at two dot com firms. Find her @ example.com."
    assert mask_contacts(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to nora.vell at example.org for bookings.", "Write to [email] for bookings."),
        ("Write to nora@ example.org for bookings.", "Write to [email] for bookings."),
        ("Write to nora@example.org.She replies.", "Write to [email].She replies."),
        ("nora@example.orgShe replies.", "[email]She replies."),
        ("Write...nora@example.org or 'ada@example.org'", "Write...[email] or '[email]'"),
        ("Reach her at nora.vell@example.org", "Reach her at [email]"),
        ("She is at nora [at] example [dot] org", "She is at [email]"),
        ("Email: nora@example.org,ada@example.org", "Email: [email],[email]"),
    ],
)
def test_email_placeholder_replaces_only_the_address(text, expected):
    assert mask_contacts(text) == expected


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/p?email=ada@example.org&page=2", "/p?email=[email]&page=2"),
        ("/p?to=ada%2Bnews%40example%2Eorg", "/p?to=[email]"),
        ("/p?q=ada+at+example+dot+org", "/p?q=[email]"),
        ("/p?next=%2Fu%3Fto%3Dada%2540example.org", "/p?next=%2Fu%3Fto%3D[email]"),
        ("/p?tel=4155550142&n=%2B44%2020%207946%200958", "/p?tel=[phone]&n=[phone]"),
        (
            "/p?a=+44+20+7946+0958&b=(415)+555-0142&c=07700900123",
            "/p?a=[phone]&b=[phone]&c=[phone]",
        ),
        ("/p?contact_phone=61234567", "/p?contact_phone=[phone]"),
        ("/staff/ada@example.org/415-555-0142#ada%40example.org", "/staff/[email]/[phone]#[email]"),
        ("/ada-lee-415-555-0142.html", "/ada-lee-[phone].html"),
        ("/2016/10/20/4155550142/caf%C3%A9?id=4155550142&q=a+b", None),
        ("/@ada.lee/20161020183837-1234567?t=1476988717", None),
    ],
)
def test_masks_contacts_in_url(path, expected_path):
    urls = pl.Series([f"https://site.example{path}", None])
    assert mask_url_column(urls).to_list() == [f"https://site.example{expected_path or path}", None]


def test_removes_userinfo_from_url():
    urls = pl.Series(["https://ada@example.org:secret@site.example/p", "mailto:ada@example.org"])
    assert mask_url_column(urls).to_list() == ["https://site.example/p", "mailto:[email]"]


def test_extra_column_name_decides_whether_a_number_is_a_phone():
    row = {"text": "", "source_id": "4155550142", "home_phone": "61234567", "score": "0.12345678"}
    row["homepage"] = "https://site.example/?tel=%2B14155550142"
    expected_changes = {"home_phone": "[phone]", "homepage": "https://site.example/?tel=[phone]"}
    assert mask_row_contacts(row) == row | expected_changes
    unchanged_row = dict.fromkeys(row) | {"text": "No contact."}
    table, masked_count = mask_table_contacts(pl.DataFrame([unchanged_row, row]), ())
    assert table.to_dicts() == [unchanged_row, row | expected_changes]
    assert masked_count == 1
