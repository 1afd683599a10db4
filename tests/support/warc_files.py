"""Build small WARC and WET files about fictional people."""

import gzip

SAMPLE_BIO = "Ana Velmora is a nurse in Zarnwick. She trained at Orvstead."


def make_warc_record(record_type, content, length=None, url="https://example.org/a", **fields):
    """Return one uncompressed WARC record.

    Args:
        record_type: The value of WARC-Type.
        content: The record's content, as bytes.
        length: Overrides Content-Length, to build a corrupt record.
        url: The value of WARC-Target-URI.
        **fields: Further header fields, with underscores in place of hyphens.
    """
    header_fields = {
        "WARC-Type": record_type,
        "WARC-Target-URI": url,
        "WARC-Date": "2025-03-15T00:00:00Z",
        "WARC-Record-ID": "<urn:uuid:1>",
        **{name.replace("_", "-"): value for name, value in fields.items()},
        "Content-Length": len(content) if length is None else length,
    }
    header = "".join(f"{name}: {value}\r\n" for name, value in header_fields.items())
    return f"WARC/1.0\r\n{header}\r\n".encode() + content + b"\r\n\r\n"


def make_response_record(
    body=f"<p>{SAMPLE_BIO}</p>", *headers, status="200 OK", content_type="text/html", **fields
):
    """Return a WARC record of an HTTP response, with `headers` as further HTTP header lines."""
    body = body.encode() if isinstance(body, str) else body
    content_type_lines = [f"Content-Type: {content_type}"] if content_type else []
    lines = [f"HTTP/1.1 {status}", *content_type_lines, *headers, "", ""]
    return make_warc_record("response", "\r\n".join(lines).encode() + body, **fields)


def make_conversion_record(text=SAMPLE_BIO, **fields):
    """Return a WET record of `text`."""
    return make_warc_record(
        "conversion", text.encode() if isinstance(text, str) else text, **fields
    )


def gzip_records(records):
    """Compress each record as a separate gzip member, as Common Crawl does."""
    return b"".join(gzip.compress(record, mtime=0) for record in records)


def make_wet_file(file_index, person_count=3):
    """Return a gzipped WET file whose names and biographies are unique across all files."""

    def make_word(*seeds):
        digits = str(abs(hash(seeds)))[:7]
        return "".join("bdfgklmnrt"[int(digit)] + "aeiou"[int(digit) % 5] for digit in digits)

    records = []
    for person_index in range(person_count):
        first_name, pronoun = (("Ana", "She"), ("Ivan", "He"))[person_index % 2]
        occupation = ("nurse", "surgeon", "dentist")[(file_index + person_index) % 3]
        surname, *towns = (make_word(file_index, person_index, index).title() for index in range(6))
        text = (
            f"{first_name} {surname} is a {occupation}. "
            f"{pronoun} has worked in {', '.join(towns)} too."
        )
        url = f"https://example.org/{file_index}/{person_index}"
        records.append(make_conversion_record(text, url=url))
    return gzip_records(records)
