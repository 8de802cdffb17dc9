import math
import pickle
import subprocess
import sys

import pytest
import yaml

from jaxrobust.core.documents import MAX_BYTES, parse_document, parse_yaml, read_yaml, to_yaml
from jaxrobust.core.errors import InputError

UNIFORM = "${uniform: -9.8, -8.8}"


@pytest.mark.parametrize(
    ("word", "value"),
    [
        *[(word, 0.001) for word in ("1e-3", "1E-3", "1.e-3", "+.001", "1.0e-03", "!!float 1e-3")],
        *[(word, 1000) for word in ("1000", "1_000", "+1000", "0x3E8", "0o1750")],
        *[(word, -9.8) for word in ("-9.8", "−9.8", "-98e-1")],
        *[(word, word) for word in ("1:30", "2024-01-02", "name:2", "1.2.3", "50%", "y", "Zoë", "nan")],
        ("1e6", 1e6),
        ("0", 0),
        ("-.inf", -math.inf),
        ("True", True),
        ("false", False),
        ("", None),
        ("null", None),
        ("'010'", "010"),
        ('"no"', "no"),
        ("!!str 12", "12"),
        ("'a\tb\xa0c'", "a\tb\xa0c"),
        ("[0,1]", [0, 1]),
        ("[0.1,0.2, 0.3]", [0.1, 0.2, 0.3]),
        ("{on: 1, 2: , b: ''}", {"on": 1, "2": None, "b": ""}),
    ],
)
def test_words(word, value):
    found = parse_yaml(f"a: {word}")["a"]
    assert found == value
    assert type(found) is type(value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a: 010", "leading zero"),
        ("a: no", "Write false"),
        ("a: On", "Write true"),
        ("a: 0,5", "decimal comma"),
        ("a: 1.000,5", "decimal comma"),
        ("a: 10 000", "separators"),
        ("a: [0,5, 1,5]", "one number or two"),
        ("a: [0,05]", "leading zero"),
        ("a: {std: 0,5}", "decimals with a point"),
        ("a: {std:1}", "with the space"),
        ("a: 1e999", "too large"),
        ("a: " + "9" * 5000, "too large"),
        ("a: “b”", "typographic"),
        ("first: 2", "already on line 1"),
        ("a: !!python/object/apply:builtins.len [[]]", "tag !!python"),
        ("a: !!int 1.5", "does not fit"),
        ("a: ${uniform: 0, 1\nb: ${c}", "not closed"),
        ("a: [1, 2\nb: 3", "not valid YAML"),
        ("a: 'open\nb: 3", "not valid YAML"),
        ("a: *missing", "undefined alias"),
        ("a: &a [*a]", "nested deeper"),
        ("a: &a {<<: *a}", "nested deeper"),
        ("a: " + "[" * 100_000, "nested deeper"),
        ("a: \x07", "U.0007"),
        ("\ta: 1", "tab"),
        ("[a]: 1", "key must be text"),
        ("<<: 1", "must be followed by a mapping"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_give_file_line_and_cause(line, cause):
    with pytest.raises(InputError, match=f"^study.yaml, line 2: .*{cause}") as caught:
        parse_yaml(f"first: 1\n{line}\n", "study.yaml")
    assert pickle.loads(pickle.dumps(caught.value)).line == 2


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (f"a: {UNIFORM}", {"a": UNIFORM}),
        (f"a: {UNIFORM}  # it's ${{odd\nb: 1", {"a": UNIFORM, "b": 1}),
        (f"a:\n  - {UNIFORM}\n  - b: {UNIFORM}", {"a": [UNIFORM, {"b": UNIFORM}]}),
        (f"{{a: {UNIFORM}, b: [{UNIFORM},{UNIFORM}]}}", {"a": UNIFORM, "b": [UNIFORM, UNIFORM]}),
        (f"a: &x {UNIFORM}\nb: *x", {"a": UNIFORM, "b": UNIFORM}),
        (f"a: '{UNIFORM}'", {"a": UNIFORM}),
        (f"a: |\n  b: {UNIFORM} # kept\n", {"a": f"b: {UNIFORM} # kept\n"}),
        ("a: ${f: ${b}, ['}', it's]}", {"a": "${f: ${b}, ['}', it's]}"}),
        ("a: ${f: 1,\n  2}\nb: run ${a}/x", {"a": "${f: 1,\n  2}", "b": "run ${a}/x"}),
    ],
)
def test_expressions_need_no_quotes(text, data):
    assert parse_yaml(text) == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    path = tmp_path / "é.yaml"
    path.write_text(f"durée:\t1e-3\t# Å\n\t\nb:\n\xa0\xa0c:\xa0{UNIFORM} \n", encoding, newline=newline)
    assert read_yaml(path) == {"durée": 0.001, "b": {"c": UNIFORM}}


def test_unreadable_files(tmp_path):
    path = tmp_path / "a.yaml"
    with pytest.raises(InputError, match="Cannot read"):
        read_yaml(path)
    for odd in ("~nobody-at-all.yaml", "runs\0.yaml"):
        with pytest.raises(InputError, match=r"\.yaml"):
            read_yaml(odd)
    path.write_bytes("a: 1\nb: é\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: .*UTF-8"):
        read_yaml(path)
    path.write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(InputError, match="larger than the limit"):
        read_yaml(path)
    path.write_bytes(b"")
    assert read_yaml(path) is None


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_alias_bombs(form):
    levels = [f"a{i + 1}: &a{i + 1} " + form.format(", ".join([f"*a{i}"] * 9)) for i in range(12)]
    with pytest.raises(InputError, match="aliases expanded"):
        parse_yaml("\n".join(["a0: &a0 {x: 1}", *levels]))


def test_aliases_and_merges_match_pyyaml_and_are_copies():
    text = "a: &a {x: [1], y: 2}\nb: &b {y: 3, z: 4}\nc: {<<: [*a, *b], z: 5}\nd: *a"
    data = parse_yaml(text)
    assert data == yaml.safe_load(text)
    assert data["d"]["x"] is not data["a"]["x"]


def test_lines():
    lines = parse_document("# note\na:\n  b: ${f: 1,\n    2}\n  c:\n    - 1\n    - 2\n", "text").lines
    assert (lines["a",], lines["a", "b"], lines["a", "c", 1]) == (2, 3, 7)


def test_written_text_reads_back():
    words = ["1e-3", "010", "no", "NULL", "0,5", "", " a", "é b", "a\nb", "${open", UNIFORM, "<<", "“a”"]
    data = {"words": words, "keys": dict.fromkeys(words, 1), "numbers": [1e-20, 1e20, 2**70, True, None]}
    assert parse_yaml(to_yaml(data)) == data == yaml.safe_load(to_yaml(data))


def test_import_is_light_and_leaves_pyyaml_alone():
    script = (
        "import sys, yaml, jaxrobust.core.documents\n"
        "assert 'jax' not in sys.modules\n"
        "assert yaml.safe_load('[1e-3, no]') == ['1e-3', False]\n"
        "assert yaml.safe_dump(['1e-3']) == '- 1e-3\\n'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
