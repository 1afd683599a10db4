"""Generate the demo's crawl: seeded, fictional biographies with a synthetic gender gap."""

import html
import io
import random
import tomllib
import uuid
from importlib.resources import files
from typing import Any

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from fairbios.crawl.schema import FICTIONAL_CRAWL_ID

PRONOUNS = {
    "F": {"they": "she", "They": "She", "their": "her", "Their": "Her", "them": "her"},
    "M": {"they": "he", "They": "He", "their": "his", "Their": "His", "them": "him"},
}
# Probability that a topic is specific to the occupation rather than shared by its field.
OCCUPATION_TOPIC_PROBABILITY = 0.3
OPENING_TEMPLATES = (
    "{} is {}",
    "<b>{}</b> is {}",
    "{}&nbsp;is\n  {}",
    '<a href="/team">{}</a> is {}',
)
PAGE_TEMPLATE = (
    "<!doctype html><html><head><title>A fictional page</title></head><body>"
    "<nav><a href='/'>Home</a></nav><p>{}</p><footer>Invented for fairbios</footer></body></html>"
)


def generate_sample_crawl(
    file_count: int = 4, people_per_file: int = 1000, seed: int = 0
) -> dict[str, bytes]:
    """Return gzipped WARC files by filename. Equal arguments produce identical bytes."""
    vocabulary = tomllib.loads(files(__package__).joinpath("sample.toml").read_text("utf-8"))
    crawl_files = {}
    for index in range(file_count):
        generator = _SiteGenerator(vocabulary, f"{seed}-{index}")
        crawl_files[f"fictional-{index}.warc.gz"] = generator.generate_warc(people_per_file)
    return crawl_files


class _SiteGenerator:
    """A single-use generator of the WARC file of one fictional website."""

    def __init__(self, vocabulary: dict[str, Any], seed: str) -> None:
        self._vocabulary = vocabulary
        self._rng = random.Random(seed)
        self._origin = f"https://site-{seed}.example"
        self._file = io.BytesIO()
        self._writer = WARCWriter(self._file, gzip=True)

    def generate_warc(self, person_count: int) -> bytes:
        """Return a file of `person_count` biographies, with some filler and error pages."""
        self._write_record("warcinfo", "", f"isPartOf: {FICTIONAL_CRAWL_ID}\r\n", None)
        for index in range(person_count):
            self._write_page(f"people/{index}", self._generate_biography())
            if index % 10 == 0:
                self._write_page(f"shop/{index}", self._sample_entry("filler"))
            if index % 100 == 0:
                self._write_page(f"gone/{index}", "No such page.", status="404 Not Found")
        return self._file.getvalue()

    def _generate_biography(self) -> str:
        rng = self._rng
        field = self._sample_entry("fields")
        occupation = rng.choice(field["occupations"])
        gender = "F" if rng.random() < occupation["women"] else "M"
        first_name = rng.choice(self._vocabulary["first_names"][gender])

        def sample_topic() -> str:
            source = occupation if rng.random() < OCCUPATION_TOPIC_PROBABILITY else field
            return rng.choice(source["topics"])

        sentences = [
            template.format(
                **PRONOUNS[gender],
                first=first_name,
                topic=sample_topic(),
                other=sample_topic(),
                town=self._generate_name("town_ends"),
                pastime=self._sample_entry("pastimes"),
                years=rng.randint(3, 30),
                year=rng.randint(1990, 2020),
            )
            for template in [*rng.sample(self._vocabulary["work"], 3), self._sample_entry("life")]
        ]
        title = occupation["title"]
        article = "an" if title[0] in "aeiou" else "a"
        predicate = f"{article} {title} in {self._generate_name('town_ends')}."
        opening = rng.choice(OPENING_TEMPLATES).format(
            f"{first_name} {self._generate_name('name_ends')}", predicate
        )
        return f"{opening} {html.escape(' '.join(sentences))}"

    def _sample_entry(self, key: str) -> Any:
        return self._rng.choice(self._vocabulary[key])

    def _generate_name(self, suffix_key: str) -> str:
        return "".join(map(self._sample_entry, ("name_starts", "name_middles", suffix_key)))

    def _write_page(self, path: str, paragraph: str, status: str = "200 OK") -> None:
        headers = [("Content-Type", "text/html; charset=utf-8")]
        http_headers = StatusAndHeaders(status, headers, "HTTP/1.1")
        url = f"{self._origin}/{path}"
        self._write_record("response", url, PAGE_TEMPLATE.format(paragraph), http_headers)

    def _write_record(
        self, record_type: str, url: str, text: str, http_headers: StatusAndHeaders | None
    ) -> None:
        record_id = uuid.UUID(int=self._rng.getrandbits(128), version=4)
        warc_headers = {"WARC-Record-ID": f"<{record_id.urn}>", "WARC-Date": "2025-01-01T00:00:00Z"}
        body = text.encode()
        record = self._writer.create_warc_record(
            url,
            record_type,
            io.BytesIO(body),
            len(body),
            warc_headers_dict=warc_headers,
            http_headers=http_headers,
        )
        self._writer.write_record(record)
