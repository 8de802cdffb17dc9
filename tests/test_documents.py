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
        (r'"\ud83d\ude80"', "🚀"),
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
        ("a: [1, 2\nb: 3", "not closed by ']'"),
        ("a: 'open\nb: 3", "quote ' is not closed"),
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
    ("text", "line", "cause"),
    [
        ("a:1", 1, "space is missing after the colon. Write 'a: 1'"),
        ("a:x\nb:y", 1, "space is missing"),
        ("a:1\nb: 2", 1, "space is missing"),
        ("a:1\n# note\nb: 2", 1, "space is missing"),
        ("a: 1\nb:2", 2, "space is missing"),
        ("a: 1\nb:x\nc: 3", 2, "space is missing"),
        (f"a:{UNIFORM}", 1, "space is missing"),
        (f"a:{UNIFORM}\nb: 2", 1, "space is missing"),
        (f"a:\n  b:{UNIFORM}", 2, "space is missing"),
        ("a:\n  b:1", 2, "space is missing"),
        ("a:\n  b:1\n\n  c: 2", 2, "space is missing"),
        ("a: 1\n  b:2", 2, "space is missing"),
        ("a:\n- Noise:{std: 1}", 2, "space is missing"),
        ("a:\n- b:1\n  c: 2", 2, "space is missing"),
        ("a:\n  - b\n  -c\nd: 1", 3, "after the dash"),
        ("a: 1\nb = 2\nc: 3", 2, "no colon"),
        ("a\n  b: 2", 1, "no colon"),
        ("a: 1\n\n b: 2", 3, "indented further than line 1.* 0 spaces"),
        (f"a:\n  b: {UNIFORM}\n    c: {UNIFORM}", 3, "indented further than line 2.* 2 spaces"),
        ("a:\n- b: 1\n   c: 2", 3, "indented further than line 2.* 2 spaces"),
        ("a: [1]\n  b: 2", 2, "by 2 spaces.* 0 spaces to match line 1"),
        ("a:\n    b: 1\n  c: 2", 3, "0 spaces to match line 1, or 4 spaces to match line 2"),
        (" a: 1\nb: 2", 1, "by 1 space, but line 2.* by 0"),
        ("a:\n    b: 1\n  c: 2\n  d: 3", 2, "by 4 spaces, but line 3.* by 2"),
        ("a:\n b: 1\n  c: 2", 2, "by 1 space, but line 3.* by 2"),
        ("a:\n  - b: {c: 1}\n    - d", 3, "2 spaces to match line 2"),
        (f"a:\n  b:{UNIFORM}\n  # note\n  c: 2", 2, "space is missing"),
        (r'a: "C:\Users"', 1, "backslash"),
        (r'a: "\U99999999"', 1, "backslash"),
        ("a:\n  - b: 1\n  c: 2", 3, "items of a list are mixed"),
        ("```yaml\na: 1\n```", 1, "Markdown fence"),
        ("a: b: c", 1, "second colon"),
        ("a: - 1", 1, "list cannot start"),
        ("a: 1\nb: {uniform: 0, 1}", 2, r"The \$ is missing.*\$\{uniform: "),
        ("a: {normal: 0.5, 0.5, 0.5}", 1, r"The \$ is missing"),
        ("a: {uniform:0,1}", 1, r"The \$ is missing"),
        ("a: {bernoulli: 0.2}", 1, r"The \$ is missing"),
        ("a: {categorical: [x, y], [1, 2]}", 1, r"The \$ is missing"),
    ],
)
def test_slips_are_explained_at_their_own_line(text, line, cause):
    with pytest.raises(InputError, match=f"^a.yaml, line {line}: .*{cause}"):
        parse_document(text, "a.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "lab:2",
        "a: lab:2",
        "a:\n- lab:2",
        "a:\n  agents.py:lean",
        "a:\n  https://example.org",
        "a:\n  'b:1'",
        "a: |\n  b:1",
        "a: {gaussian: 0.1}",
        "a: {uniform: 1, gaussian: 2}",
        "a: {'bernoulli': 0.1}",
    ],
)
def test_what_only_resembles_a_slip_is_read(text):
    assert parse_yaml(text) == yaml.safe_load(text)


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
