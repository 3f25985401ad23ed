"""The meta reader, against literals that are written from known values, and against code hidden among them."""

import json
import random

import pytest

from perdure.script.parse import parse_script
from perdure.script.parsed import ScriptError

SEEDS, ROUNDS = range(3), 100
PIECES = [*"ab \n\t\0'\"`\\/{}[],:$é\u2028\u202e😀", "${x}", "*/", "//", "export const meta = {"]
GAPS = ["", "", " ", "\n", "\r\n", "\t", "\u00a0", "/* } ' */", '// ] "\n']
NUMBERS = {"0": 0, "-7": -7, "- 2.50": -2.5, ".5": 0.5, "1e3": 1000, "0xfF": 255, "0b11": 3, "0o17": 15, "1_000": 1000}
CODE = [
    *("x", "undefined", "NaN", "f()", "new Map", "'a' + 'b'", "`${1}`", "f`a`", "[...[]]", "{ ...{} }", "{ x }"),
    *("{ ['k']: 1 }", "{ k() {} }", "{ get k() { return 1 } }", "() => 1", "(1, 2)", "1 ? 2 : 3", "'a'.length"),
    *("[1][0]", "!0", "+1", "-'1'", "- -1", "void 0", "this", "class {}", "await 1"),
]


class Writer:
    """Each method gives a literal's source and its value."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def text(self, quotes="'\"`"):
        quote, value = self.random.choice(quotes), "".join(self.random.choices(PIECES, k=self.random.randrange(6)))
        return quote + "".join(self._character(each, quote) for each in value) + quote, value

    def _character(self, character, quote):
        needs_escape = character in f"{quote}\\\0\u202e\u2028" or character == ("$" if quote == "`" else "\n")
        if not needs_escape and self.random.random() < 0.8:
            return character
        units = character.encode("utf-16-be").hex(" ", 2).split()
        short = [f"\\{character}"] if character in "'\"`\\$" else ["\\n"] if character == "\n" else []
        return self.random.choice([f"\\u{{{ord(character):x}}}", "".join(f"\\u{unit}" for unit in units), *short])

    def value(self, depth=0):
        match self.random.randrange(6 if depth < 4 else 3):
            case 0:
                return self.text()
            case 1:
                return self.random.choice([*NUMBERS.items()])
            case 2:
                return self.random.choice([("true", True), ("false", False), ("null", None), ("(1)", 1)])
            case 3:
                items = [self.value(depth + 1) for _ in range(self.random.randrange(4))]
                return self.listed("[]", [source for source, _ in items]), [value for _, value in items]
        pairs = [(self._key(), self.value(depth + 1)) for _ in range(self.random.randrange(4))]
        sources = [f"{key[0]}{self.gap()}:{self.gap()}{item[0]}" for key, item in pairs]
        return self.listed("{}", sources), {key[1]: item[1] for key, item in pairs}

    def _key(self):
        return self.random.choice([self.text("'\""), *((word, word) for word in ("a", "$é", "class", "get", "null"))])

    def gap(self):
        return self.random.choice(GAPS)

    def listed(self, brackets, sources):
        last = "," if sources and self.random.random() < 0.3 else ""
        return brackets[0] + ",".join(self.gap() + each + self.gap() for each in sources) + last + brackets[1]

    def script(self, description, constant):
        fields = ["name: 'n'", f"description: {description}", f"inputSchema: {{ const: {constant} }}"]
        self.random.shuffle(fields)
        return f"{self.gap()}export const meta = {self.listed('{}', fields)}\nreturn 1"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_literal_is_read_as_the_value_that_it_was_written_from(seed):
    writer = Writer(seed)
    for _ in range(ROUNDS):
        (quoted, text), (source, value) = writer.text(), writer.value()
        script = parse_script(writer.script(f"{quoted[0]}d{quoted[1:]}", source))
        assert json.dumps([script.meta.description, script.meta.input_schema]) == json.dumps(
            [f"d{text}", {"const": value}]
        )
        assert script.body().split() == ["return", "1"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_childs_name_is_read_as_it_was_written(seed):
    writer = Writer(seed)
    names = [writer.text() for _ in range(ROUNDS)]
    script = parse_script(writer.script("'d'", "1") + "".join(f"\nworkflow({source})" for source, _ in names))
    assert [child.name for child in script.children] == [*dict.fromkeys(name for _, name in names)]


@pytest.mark.parametrize("seed", SEEDS)
def test_code_is_refused_wherever_it_stands(seed):
    writer = Writer(seed)
    for source in CODE:
        for _ in range(writer.random.randrange(4)):
            brackets, key = writer.random.choice([("[]", ""), ("{}", "k: ")])
            sources = [key + source, key + writer.value(depth=3)[0]]
            source = writer.listed(brackets, writer.random.sample(sources, 2))
        with pytest.raises(ScriptError, match="must be a pure literal"):
            parse_script(writer.script("'d'", source))
