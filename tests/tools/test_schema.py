import itertools
import json
import math
import re
from decimal import Decimal

from reference.schema_cases import SchemaGenerator
from support import EXTRACT_PROMPT, GROUND_TRUTH, PRESETS, RECEIPT, SCHEMA, ToolTest, get_tiny_model_path

READER = get_tiny_model_path("reader", "q4")


class Grammar(ToolTest):
    def match_texts(self, cases):
        body = json.dumps([{"schema": schema, "texts": texts} for schema, texts in cases]).encode()
        return json.loads(self.assert_success("probe", "schema", self.write_file("cases.json", body)))

    def assert_matches(self, schema, valid, invalid):
        texts = [*valid, *invalid]
        self.assertEqual(
            dict(zip(texts, self.match_texts([(schema, texts)])[0])), {text: text in valid for text in texts}
        )

    def assert_values(self, schema, valid, invalid):
        self.assert_matches(schema, *([json.dumps(v, ensure_ascii=False) for v in group] for group in (valid, invalid)))

    def test_valid_values_of_seeded_schemas_are_accepted_with_any_whitespace(self):
        whitespace_styles = [{}, {"indent": 2}, {"separators": (",", ":")}]
        cases = [SchemaGenerator(seed).generate_case() for seed in range(1000)]
        cases = [
            (case.schema, [json.dumps(case.make_value(), ensure_ascii=False, **style) for style in whitespace_styles])
            for case in cases
        ]
        for case, matches in zip(cases, self.match_texts(cases)):
            self.assertEqual(matches, [True] * 3, case)

    def test_integer_bounds_are_exact(self):
        ranges = [
            (low, high) for low in (-101, -10, -1, 0, 1, 9, 10, 19) for high in (-10, 0, 9, 19, 100, 205) if low <= high
        ]
        numbers = range(-130, 230)
        cases = [
            ({"type": "integer", "minimum": low, "maximum": high}, list(map(str, numbers))) for low, high in ranges
        ]
        self.assertEqual(self.match_texts(cases), [[low <= n <= high for n in numbers] for low, high in ranges])

    def test_numbers(self):
        self.assert_matches(
            {"type": "number"}, ["0", "-0.5", "1e+30", "12.40"], ["01", "1.", ".5", "+1", "1e999", "NaN", "1 "]
        )
        self.assert_matches(
            {"type": "integer", "exclusiveMinimum": 0.5, "exclusiveMaximum": 3}, ["1", "2"], ["0", "3", "1.5"]
        )
        self.assert_matches(
            {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
            ["0.00000000000000000001", "0.5", "0.9999999999999999"],
            ["0", "0.0", "-0.0", "1", "0.99999999999999999"],
        )
        self.assert_matches(
            {"minimum": -2.5, "maximum": -0.25}, ["-2.5", "-2.50", "-1", "-0.25"], ["-2.51", "-0.249", "-0", "0"]
        )
        self.assert_matches(
            {"type": "integer", "minimum": -1e300, "maximum": 2**53 - 1}, [str(2**53 - 1), "-5"], [str(2**53)]
        )

    def test_strings(self):
        valid, invalid = (
            ['"é€"', r'"\n\u00e9"', r'"\ud834\udd1e"'],
            ['""', '"abc"', '"\n"', r'"\ud834"', r'"\udd1e"', r'"\x"'],
        )
        self.assert_matches({"type": "string", "minLength": 1, "maxLength": 2}, valid, invalid)
        dates = ["2024-02-29", "2000-02-29", "2025-12-31"], ["2025-02-29", "1900-02-29", "2025-04-31", "0000-01-01"]
        self.assert_matches({"format": "date"}, *([f'"{date}"' for date in group] for group in dates))
        self.assert_matches(
            {"format": "date-time"}, ['"2025-01-31T23:59:59.5+01:00"'], ['"2025-01-31T24:00:00Z"', '"2025-01-31"']
        )
        self.assert_matches({"format": "email"}, ['"a.b@example.org"'], ['"a@b"', '"a..b@example.org"'])

    def test_patterns_match_as_in_python(self):
        texts = ["", "a", "ab", "abab", "b-", "-", "aé", "\u07ff", "\u0800", "\U00010400", '"', "12", "a.c", "a\nc"]
        patterns = [
            r"^(ab)*$",
            r"b",
            r"^a?$|-$",
            r"^[a\-]+$",
            r"^[^a]$",
            r"^[\u00e0-\u0800]$",
            r"^\d{2,}$",
            r"a.c",
            r"^(a*)*$",
        ]
        quoted = [json.dumps(text, ensure_ascii=False) for text in texts]
        expected = [[bool(re.search(pattern, text)) for text in texts] for pattern in patterns]
        self.assertEqual(self.match_texts([({"pattern": pattern}, quoted) for pattern in patterns]), expected)

    def test_lookaheads_anchors_and_lengths_match_as_in_python(self):
        texts = ["".join(letters) for length in range(6) for letters in itertools.product("a0.", repeat=length)]
        patterns = [
            r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",  # pydantic's Decimal
            r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,2}|(?=[\d.]{1,4}0*$)\d{0,2}\.\d{0,1}0*$)",
            r"^(?!\.)(?!.*\.\.)[a-z.]+0[a-z]$",
            r"^((?!a0).?)*$",
            r"a(?=0(?!a))",
            r"(^a|0$)\.?",
            r"^(a0)+$",
        ]
        quoted = [json.dumps(text) for text in texts]
        for pattern, (low, high) in itertools.product(patterns, [(0, 2**40), (2, 4), (0, 3)]):
            schema = {"pattern": pattern, "minLength": low, "maxLength": high}
            expected = [bool(re.search(pattern, text)) and low <= len(text) <= high for text in texts]
            self.assertEqual(self.match_texts([(schema, quoted)])[0], expected, schema)

    def test_formats(self):
        longest_host = ".".join(["a" * 63] * 3 + ["a" * 61])
        for name, valid, invalid in [
            ("ipv4", ["0.0.0.0", "255.249.199.9"], ["256.1.1.1", "1.1.1", "01.1.1.1"]),
            ("ipv6", ["::", "1::", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3:4::5:6:7:8", "12345::"]),
            ("hostname", ["a", "a-1.org", longest_host], ["", "-a", "a-", "a..b", "a" * 64, longest_host + "a"]),
            ("duration", ["P1Y2M3DT4H5M6S", "PT36H", "P2W"], ["P", "P1YT", "P1D2H", "P1Y2W", "P2D1Y"]),
            ("uri", ["https://u@[::1]:80/a%20b?c#d", "urn:a:b"], ["/a", "a://b c", "a:%2", "a://b:c", "a:#b#c"]),
            ("uri-reference", ["", "../a:b", "//a", "a:b"], ["1:a", "\\a"]),
            ("json-pointer", ["", "/a~1b/0"], ["a", "/~2"]),
            ("currency", ["12.40"], []),
        ]:
            self.assert_values({"format": name}, valid, invalid)
        self.assert_values({"format": "uri", "minLength": 1, "maxLength": 5}, ["a:%20"], ["", "a:b%20"])

    def test_multiples_are_exact_in_decimal(self):
        texts = [str(Decimal(n) / 200) for n in range(-700, 700)] + ["1.500", "1.5001"]
        for divisor in ["0.01", "0.25", "0.3", "1.5", "2"]:
            schema = {"multipleOf": json.loads(divisor), "minimum": -2, "exclusiveMaximum": 3}
            expected = [Decimal(text) % Decimal(divisor) == 0 and -2 <= Decimal(text) < 3 for text in texts]
            self.assertEqual(self.match_texts([(schema, texts)])[0], expected, divisor)
        self.assert_values({"type": "integer", "allOf": [{"multipleOf": 1.5}, {"multipleOf": 4}]}, [0, -12], [4, 6])

    def test_unique_items(self):
        self.assert_values(
            {"items": {"enum": ["a", "b", 1, 1.0]}, "uniqueItems": True, "minItems": 2},
            [["b", "a"], [1, "a", "b"]],
            [["a"], ["a", "b", "a"], [1, 1.0]],
        )
        self.assert_matches(
            {"prefixItems": [{"items": {"type": "string"}, "uniqueItems": True}]},
            ['[["a", "ab"], "a", "a", ["a", "a"]]'],
            ['[["a", "b", "a"]]', r'[["a", "\u0061"]]'],
        )

    def test_optional_keys_come_in_any_order(self):
        orders = [keys for count in range(5) for keys in itertools.product("abcd", repeat=count)]
        texts = ["{" + ",".join(f'"{key}":0' for key in keys) + "}" for keys in orders]
        for low, high in [(0, 4), (3, 3)]:
            schema = {"properties": dict.fromkeys("abcd", True), "required": ["d", "b"]}
            schema.update(minProperties=low, maxProperties=high)
            expected = [
                low <= len(set(keys)) == len(keys) <= high and [key for key in keys if key in "bd"] == ["b", "d"]
                for keys in orders
            ]
            self.assertEqual(self.match_texts([(schema, texts)])[0], expected)

    def test_pattern_properties(self):
        self.assert_values(
            {"properties": {"xa": {"minimum": 5}}, "patternProperties": {"^x": {"type": "integer"}}},
            [{"xab": 1, "xa": 5, "x": 1}],
            [{"xa": 1}, {"xa": "a"}, {"xb": "a"}],
        )

    def test_undeclared_keys_need_explicit_permission(self):
        declared = {"properties": {"ab": {"type": "integer"}}, "required": ["ab"]}
        self.assert_values(declared, [{"ab": 1}], [{"ab": 1, "c": 1}])
        self.assert_matches(
            {**declared, "additionalProperties": True},
            ['{"a":[],"ab":1,"abc":"x","":0}', r'{"ab":1,"c\u00e9":1}'],
            ['{"ab":"x"}', '{"ab":1,"ab":"x"}', r'{"ab":1,"a\u0062":"x"}', '{"ab":1,"c":1,"c":2}'],
        )
        self.assert_values(
            {**declared, "additionalProperties": {"type": "null"}}, [{"ab": 1, "c": None}], [{"ab": 1, "c": 1}]
        )
        self.assert_values(
            {"allOf": [{**declared, "additionalProperties": False}], "additionalProperties": True},
            [{"ab": 1}],
            [{"ab": 1, "c": 1}],
        )
        self.assert_values({"required": ["a"]}, [{"b": 1, "a": 1}], [{"b": 1}])

    def test_key_matching_several_patterns_satisfies_all_of_them(self):
        self.assert_values(
            {"patternProperties": {"^a": {"minimum": 2}, "b$": {"maximum": 4}}},
            [{"ab": 3, "a": 9, "b": 0}],
            [{"ab": 9}, {"ab": 0}],
        )

    def test_patterns_may_limit_the_length_of_keys(self):
        self.assert_matches(
            {"patternProperties": {"^[a-z]{2}$": {"type": "integer"}}, "additionalProperties": False},
            ['{"en":1,"de":2}'],
            ['{"eng":1}', '{"en":"x"}', '{"en":1,"en":2}'],
        )

    def test_property_names(self):
        self.assert_values({"propertyNames": {"enum": ["a.", "b", 1]}}, [{}, {"b": 1, "a.": 1}], [{"ab": 1}, {"1": 1}])
        self.assert_values(
            {"propertyNames": {"anyOf": [{"pattern": "x"}, {"maxLength": 1}], "not": {"const": "b"}}},
            [{"axa": 1, "a": 1}],
            [{"aa": 1}, {"b": 1}],
        )
        self.assert_values(
            {"properties": {"a": {}, "bb": {}}, "propertyNames": {"minLength": 2}}, [{"bb": 1}], [{"a": 1}]
        )
        self.assert_values({"propertyNames": False}, [{}], [{"": 1}])

    def test_unique_strings_may_have_a_limited_length(self):
        self.assert_matches(
            {"items": {"type": "string", "maxLength": 1}, "uniqueItems": True},
            ['["a", "b", ""]'],
            ['["a", "a"]', '["ab"]', r'["a", "\u0061"]'],
        )

    def test_disjoint_options_need_no_negation(self):
        def make_options(make_tag_schema):
            members = {f"key{index}": {"type": "integer"} for index in range(4)}
            return [{"properties": {"tag": make_tag_schema(tag), **members}} for tag in "abcdefghijkl"]

        parent = {"type": "object", "required": ["tag"]}
        by_constant = {**parent, "oneOf": make_options(lambda tag: {"const": tag})}
        by_pattern = {**parent, "oneOf": make_options(lambda tag: {"type": "string", "pattern": f"^{tag}$"})}
        for schema in by_constant, by_pattern:
            self.assert_values(schema, [{"tag": "c", "key0": 1}], [{"tag": "z"}, {}])
        tagged = make_options(lambda tag: {"type": "string", "const": tag})
        flags = {"type": "object", "additionalProperties": {"type": "boolean"}}
        self.assert_values(
            {"oneOf": [{**parent, "anyOf": tagged}, flags]}, [{"tag": "c"}, {"tag": True}], [{"tag": "z"}]
        )

    def test_incomplete_negation_does_not_prove_options_disjoint(self):
        # 3 matches both options, although the enforced part of the negation allows no number.
        negation = {"not": {"type": "number", "multipleOf": 2}}
        self.assert_values({"oneOf": [negation, {"type": "number"}]}, [2, "a"], [3])

    def test_negations_conditions_and_dependencies(self):
        properties = {"a": {}, "b": {}}
        self.assert_values({"not": {"enum": ["a.", 2, True]}}, ["ab", 1, 2.5, False, None], ["a.", 2, 2.0, True])
        self.assert_values({"format": "ipv4", "not": {"const": "0.0.0.0"}}, ["1.1.1.1"], ["0.0.0.0", "a"])
        self.assert_values({"not": {"required": ["a"]}}, [{}, {"ab": 1}], [{"ab": 1, "a": 1}])
        self.assert_values({"oneOf": [{"minimum": 2}, {"maximum": 4}]}, [1, 5], [2, 4, "a"])
        self.assert_values({"minimum": 2, "exclusiveMinimum": True}, [3], [2])
        self.assert_values(
            {"properties": properties, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            [{"a": 1}, {"b": 1}],
            [{}, {"a": 1, "b": 1}, 1],
        )
        self.assert_values(
            {"properties": properties, "dependentRequired": {"a": ["b"]}}, [{}, {"a": 1, "b": 1}], [{"a": 1}]
        )
        self.assert_values(
            {"if": {"pattern": "^a"}, "then": {"maxLength": 1}, "else": {"minLength": 2}}, ["a", "bb"], ["aa", "b"]
        )

    def test_objects_and_arrays(self):
        self.assert_matches(
            {"properties": {"a": {}, "b": {"type": "null"}, "c": False}, "required": ["b"]},
            ['{"b":null}', '{ "a" : [{}] ,\n"b": null }', "{" + " " * 40 + '"b":null}'],
            ["{}", '{"a":1}', '{"b":null,}', '{"b":1}', '{"b":null,"c":1}', "{" + " " * 41 + '"b":null}'],
        )
        self.assert_matches(
            {"items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
            ["[true,false]"],
            ["[true]", "[true,true,true,true]"],
        )
        self.assert_matches({"type": "integer", "enum": [1, "a", 12, 2.5], "maximum": 5}, ["1"], ['"a"', "12", "2.5"])
        self.assert_matches(
            {"allOf": [{"minimum": 2}, {"anyOf": [{"maximum": 3}, {"minimum": 8}]}]}, ["2", "9"], ["1", "5"]
        )

    def test_unsupported_keywords_are_rejected_by_name(self):
        for expected_message, schema in [
            *((name, {"items": {name: {}}}) for name in ("contains", "unevaluatedItems")),
            ("multipleOf", {"multipleOf": 1e-12}),
            ("multipleOf", {"multipleOf": 39_989}),
            ("uniqueItems", {"uniqueItems": True}),
            ("minItems", {"uniqueItems": True, "items": {"type": "string", "pattern": "^a$"}, "minItems": 2}),
            ("no value satisfies", {"type": "array", "uniqueItems": True, "items": {"enum": [1]}, "minItems": 2}),
            ("no value satisfies", {"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}),
            ("minProperties", {"propertyNames": {"const": "a"}, "minProperties": 2}),
            ("oneOf", {"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}),
            ('"format": "regex"', {"format": "regex"}),
            ("lookbehind", {"pattern": "(?<!a)"}),
            ("\\b", {"pattern": r"\b"}),
            ("too large", {"pattern": "(?=a)((a{9999}){9999}){9999}"}),
            ("too large", {"pattern": "a.{30}$", "minLength": 1}),
            ("circle", {"not": {"$ref": "#"}}),
            ("within the schema", {"$ref": "http://localhost/a.json"}),
            ("nothing there", {"$ref": "#/$defs/A"}),
            ("circle", {"anyOf": [{"$ref": "#"}]}),
            ("no value satisfies", {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}),
            ("no value satisfies", {"type": "integer", "minimum": 2, "maximum": 1}),
            ("too large", {"allOf": [{"anyOf": [{}, {}, {}]}] * 30}),
            ('"required" must be an array', {"required": True}),
        ]:
            self.assertIn(expected_message, self.match_texts([(schema, [])])[0])


class StructuredOutput(ToolTest):
    def extract_fields(self, image, *arguments, model=READER, schema=SCHEMA, **options):
        return self.run_vl_tool(model, "-i", image, "-p", EXTRACT_PROMPT, "--schema", schema, *arguments, **options)

    def test_extracted_fields_match_ground_truth_at_every_preset(self):
        for preset in PRESETS:
            for name, truth in GROUND_TRUTH.items():
                result = self.extract_fields(RECEIPT.parent / name, model=get_tiny_model_path("reader", preset))
                self.assertEqual((result["value"], json.loads(result["text"])), (truth, truth))
                self.assertEqual(list(result["confidence"]), ["/shop", "/date", "/total"])

    def test_a_forced_value_has_a_low_confidence(self):
        schema = json.loads(SCHEMA.read_text())
        schema["properties"]["total"] = {"const": "77.77"}
        result = self.extract_fields(
            RECEIPT, schema=self.write_file("s.json", b"\xef\xbb\xbf" + json.dumps(schema).encode())
        )
        self.assertEqual(result["value"]["total"], "77.77")
        self.assertLess(result["confidence"]["/total"], 0.01)
        self.assertGreater(result["confidence"]["/date"], 0.9)

    def test_confidence_is_the_probability_of_the_values_tokens(self):
        result = self.extract_fields(
            RECEIPT, "--logprobs", 384, schema=self.write_file("s.json", b'{"enum": ["a", "b"]}')
        )
        steps = [{choice["id"]: choice["logprob"] for choice in step} for step in result["logprobs"]]
        probability = math.exp(sum(step[token] for step, token in zip(steps, result["tokens"])))
        self.assertAlmostEqual(result["confidence"][""], probability, delta=1e-4)

    def test_truncated_result_has_no_value(self):
        self.assertNotIn("value", self.extract_fields(RECEIPT, "-n", 5, status=3))

    def test_json_that_is_not_a_schema_is_rejected(self):
        for expected_message, schema in [
            ('only the value of "schema"', {"name": "r", "strict": True, "schema": {"type": "object"}}),
            ('only the value of "parameters"', {"name": "f", "parameters": {"type": "object"}}),
            ('"vendor" is not a JSON Schema keyword', {"title": "string", "vendor": "string"}),
            ('"total" is not a JSON Schema keyword', {"items": [{"name": "string"}], "total": "number"}),
        ]:
            self.assert_error(
                expected_message,
                "vl",
                "-m",
                READER,
                "-p",
                "Hi",
                "--schema",
                self.write_file("s.json", json.dumps(schema).encode()),
            )

    def test_invalid_schema_is_reported(self):
        for expected_message, text in [
            ("invalid JSON", b"{"),
            ('"contains"', b'{"contains": {}}'),
            ("UTF-16", "{}".encode("utf-16")),
        ]:
            self.assert_error(
                expected_message, "vl", "-m", READER, "-p", "Hi", "--schema", self.write_file("s.json", text)
            )
