from fairbios.bios.rules_version import compute_rules_version


def test_version_depends_on_words_but_not_on_comments_or_line_breaks(tmp_path):
    texts = [
        'a = "one two"\n[b]\nc = ["x y"]',
        '# Why.\na = """\none\ntwo\n"""\n\n[b]\nc = [\n  "x y",\n]',
        'a = "one three"\n[b]\nc = ["x y"]',
        'a = "one two"\n[b]\nc = ["x", "y"]',
    ]
    versions = []
    for index, text in enumerate(texts):
        (directory := tmp_path / str(index) / "attributes").mkdir(parents=True)
        (directory / "words.toml").write_text(text)
        versions.append(compute_rules_version(directory.parent))
    assert versions[0] == versions[1]
    assert len(set(versions)) == 3
