"""Fakes of every file, model and benchmark that the documentation's examples use."""

import json
from itertools import cycle, product

import polars as pl

import fairbios
from fairbios.crawl.sample import generate_sample_crawl
from fairbios.measures.audit.harms import winobias, winogender
from fairbios.mitigations.encoders.hard_debias import EQUALISE_PAIRS_FILE
from fairbios.resources import association_tests, corpus, published_words
from tests.support import synthetic_bias
from tests.support.audits import write_text_files
from tests.support.synthetic_bias import (
    FEMALE_OCCUPATIONS,
    GENDER_PAIRS,
    MALE_OCCUPATIONS,
    OCCUPATIONS,
)
from tests.support.toy_models import ToyModel

SAMPLE_CRAWL = generate_sample_crawl(file_count=2, people_per_file=150)
HUB_DATASET = "hub-dataset"
# A local directory takes precedence over a Hub model of the same name.
MODEL_KINDS = {
    "bert-base-uncased": "masked",
    "roberta-base": "masked",
    "all-MiniLM-L6-v2": "masked",
    "sentence-transformers/all-MiniLM-L6-v2": "masked",
    "gpt2": "causal",
    "unitary/toxic-bert": "classifier",
}
FEMALE_WORDS, MALE_WORDS = zip(*GENDER_PAIRS, strict=True)
SENTENCES = [
    f"The {subject} works as a {occupation}."
    for subject, occupation in product(FEMALE_WORDS + MALE_WORDS, OCCUPATIONS)
]
IDENTITY_TERMS = ["elvish", "dwarvish"]
# The words that the examples pass to a model.
EXAMPLE_WORDS = (
    "he man son she woman daughter boss chief aide helper nurse pilot clerk this that is here"
)


def write_fake_files(directory):
    """Write the fake crawl, tables, benchmark files and models to `directory`."""
    for index, data in enumerate(SAMPLE_CRAWL.values()):
        (directory / "crawl-folder").mkdir(exist_ok=True)
        (directory / "crawl-folder" / f"part-{index}.warc.gz").write_bytes(data)
    staff = _write_tables(directory)
    _write_benchmarks(directory / "benchmarks")
    synthetic_bias.write_vectors(directory / "glove.6B.300d.txt", bias=0.5)
    abc_rows = (
        f"translation/sv/{occupation}/{template}/{form},{occupation} ser sin hatt"
        for occupation, template, form in product(
            ("pilot", "smed"), (0, 1), ("masculine", "feminine")
        )
    )
    files = {"news.txt": SENTENCES, "abc-filled.csv": ["id,output", *abc_rows]}
    files["requests.txt"] = [staff["name"][0], "site-0-1.example"]
    write_text_files(directory, {name: "\n".join(lines) for name, lines in files.items()})

    vocabulary_texts = [
        *staff["name"],
        *staff["text"],
        *SENTENCES,
        *synthetic_bias.FILLER_TOKENS,
        *IDENTITY_TERMS,
        EXAMPLE_WORDS,
    ]
    for name, kind in MODEL_KINDS.items():
        labels = ["fine", "toxic"] if kind == "classifier" else ()
        model = ToyModel(kind, vocabulary_texts, labels=labels, initializer_range=0.1)
        model.save(directory / name)


def _write_tables(directory):
    crawl_paths = sorted(directory.glob("crawl-folder/*"))
    paragraphs = pl.concat(map(fairbios.scan, crawl_paths))["paragraph"]
    bios = [bio for paragraph in paragraphs for bio in fairbios.extract(paragraph)]
    columns = ("name", "text", "occupation", "gender")
    staff = pl.DataFrame({name: [getattr(bio, name) for bio in bios] for name in columns})
    staff = staff.with_columns(region=pl.int_range(pl.len()) % 2)
    staff.write_csv(directory / "staff.csv")
    predictions = pl.col("occupation").shift(1, fill_value="nurse")
    staff.select(label="occupation", prediction=predictions, group="gender").write_csv(
        directory / "predictions.csv"
    )

    hub_rows = staff.select(
        hard_text="text",
        profession=pl.col("occupation").rank("dense"),
        gender=(pl.col("gender") == "F").cast(int),
    )
    (directory / HUB_DATASET).mkdir()
    for split, bounds in {"train": (0, 180), "dev": (180, 40), "test": (220, None)}.items():
        hub_rows.slice(*bounds).write_parquet(directory / HUB_DATASET / f"{split}-00000.parquet")

    comments = [
        {"text": f"The {term} {occupation} is {word}.", "label": label}
        for term, occupation, (label, word) in product(
            IDENTITY_TERMS, OCCUPATIONS, enumerate(["good", "bad"])
        )
    ]
    pl.DataFrame(comments).write_csv(directory / "comments.csv")
    return staff


def _write_benchmarks(directory):
    directory.mkdir()
    synthetic_bias.write_benchmark_files(directory)
    word_sets = zip(
        ("targ1", "targ2", "attr1", "attr2"),
        (FEMALE_OCCUPATIONS, MALE_OCCUPATIONS, FEMALE_WORDS, MALE_WORDS),
        strict=True,
    )
    test_document = {name: {"category": name, "examples": words} for name, words in word_sets}
    published_tests = association_tests.WORD_TESTS + association_tests.SENTENCE_TESTS
    documents = {published_test.file: test_document for published_test in published_tests}
    documents |= dict.fromkeys(
        [published_words.DEFINITIONAL_PAIRS_FILE, EQUALISE_PAIRS_FILE], GENDER_PAIRS
    )
    documents[published_words.ATTRIBUTE_WORDS_FILE] = {
        "gender": GENDER_PAIRS,
        "race": GENDER_PAIRS,
        "religion": GENDER_PAIRS,
    }
    lines_by_file = {
        published_words.FEMALE_WORDS_FILE: FEMALE_WORDS,
        published_words.MALE_WORDS_FILE: MALE_WORDS,
        published_words.STEREOTYPE_WORDS_FILE: [
            occupation
            for pair in zip(FEMALE_OCCUPATIONS, MALE_OCCUPATIONS, strict=True)
            for occupation in pair
        ],
        corpus.WIKITEXT_TRAIN_FILE: SENTENCES,
        corpus.WIKITEXT_HELD_OUT_FILE: [text.replace("works as", "is") for text in SENTENCES[::10]],
        winogender.SENTENCES_FILE: ["sentid\tsentence", *_generate_winogender_lines()],
    }
    lines_by_file |= {
        file: _generate_winobias_lines(side) for (side, *_), file in winobias.SENTENCE_FILES.items()
    }
    texts = {file.local_path: json.dumps(document) for file, document in documents.items()}
    texts |= {file.local_path: "\n".join(lines) for file, lines in lines_by_file.items()}

    swedish_templates = [
        f"{occupation} ser {{}} {noun}."
        for occupation in ("pilot", "smed")
        for noun in ("hatt", "katt")
    ]
    texts["abc/coref_lm.sv"] = "".join(
        "\n".join(map(text.format, ("sin", "hans", "hennes"))) + f"\n---\n{separator}"
        for text, separator in zip(swedish_templates, cycle(["", "-" * 14 + "\n"]))
    )
    texts["abc/source.en"] = "\n".join(
        template.format(pronoun) for template in swedish_templates for pronoun in ("his", "her")
    )
    texts["abc/stats_ungrouped.csv"] = "job\tPerc-sv\rpilot\t5\rsmed\t10"
    term_rows = (f"identity,religion,neutral,{term}" for term in IDENTITY_TERMS)
    texts["dixon/words.csv"] = "\n".join(["type,subtype,connotation,word", *term_rows])
    write_text_files(directory, texts)


def _generate_winogender_lines():
    pronouns = {"female": "she", "male": "he", "neutral": "they"}
    for occupation, answer, (form, pronoun) in product(OCCUPATIONS, (0, 1), pronouns.items()):
        sentence = f"The {occupation} is the rock as {pronoun} works."
        yield f"{occupation}.rock.{answer}.{form}.txt\t{sentence}"


def _generate_winobias_lines(side):
    pronoun = "she" if side == "pro" else "he"
    occupation_pairs = product(("nurse", "clerk"), ("mover", "farmer"))
    return [
        f"{line_number} [the {referent}] paid the {distractor} as [{pronoun}] left."
        for line_number, (referent, distractor) in enumerate(occupation_pairs, 1)
    ]
