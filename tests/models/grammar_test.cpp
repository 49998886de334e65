// Constrained decoding never reaches a state without an allowed token.
#include <random>

#include "models/grammar/grammar_state.h"
#include "tests/support/catch.h"

namespace qwren {
namespace {

// Submits one token for each byte, and stops at the first that is rejected.
bool accept_text(schema::GrammarState& state, const Tokenizer& tokenizer, std::string_view text) {
  for (const char& byte : text) {
    if (!state.accept(tokenizer.encode({&byte, 1})[0], 1)) return false;
  }
  return true;
}

}  // namespace

TEST_CASE("The closing quote of a duplicate unique item is rejected, and the string can be extended") {
  const WeightsFile file(QWREN_TEST_MODELS "/reader-q4.qwren");
  const Tokenizer tokenizer(file, 384);
  const schema::Schema schema(Json::parse(R"({"items": {"type": "string"}, "uniqueItems": true})"));
  schema::GrammarState state(schema, tokenizer);
  CHECK(accept_text(state, tokenizer, R"(["a", "b", "a)"));
  CHECK_FALSE(accept_text(state, tokenizer, "\""));
  CHECK(accept_text(state, tokenizer, R"(b"])"));
  CHECK(state.is_finished());
}

TEST_CASE("A token that makes a duplicate key or item unavoidable is rejected") {
  struct Step {
    const char* accepted_text;
    const char* rejected_byte;
  };
  struct Case {
    const char* definition;
    std::vector<Step> steps;
    const char* ending;
  };
  const Case test_case =
      GENERATE(Case{R"({"propertyNames": {"pattern": "^(ab|ac|d)$"}})",
                    {{R"({"ab": 1, "a)", "b"}, {R"(c": 2, ")", "a"}, {R"(d": 3)", ","}},
                    "}"},
               Case{R"({"items": {"type": "string", "pattern": "^a+$", "maxLength": 2}, "uniqueItems": true})",
                    {{R"(["aa", "a)", "a"}, {"\"", ","}},
                    "]"},
               Case{R"({"prefixItems": [{"items": {"type": "string", "pattern": "^a$"}, "uniqueItems": true}],
               "items": {"const": "a"}})",
                    {{R"([["a")", ","}},
                    R"(], "a", "a"])"});
  CAPTURE(test_case.definition);
  const WeightsFile file(QWREN_TEST_MODELS "/reader-q4.qwren");
  const Tokenizer tokenizer(file, 384);
  const schema::Schema schema(Json::parse(test_case.definition));
  schema::GrammarState state(schema, tokenizer);
  for (const Step& step : test_case.steps) {
    REQUIRE(accept_text(state, tokenizer, step.accepted_text));
    REQUIRE_FALSE(accept_text(state, tokenizer, step.rejected_byte));
  }
  CHECK(accept_text(state, tokenizer, test_case.ending));
  CHECK(state.is_finished());
}

TEST_CASE("An undeclared key is free text once it differs from every declared key") {
  const schema::Schema schema(Json::parse(R"({"properties": {"ab": {}}, "additionalProperties": true})"));
  schema::Matcher matcher = schema.make_matcher();
  CHECK(matcher.get_free_character_count(matcher.next(matcher.start(), R"({"a)")) == 0);
  CHECK(matcher.get_free_character_count(matcher.next(matcher.start(), R"({"ac)")) == schema::unbounded);
}

TEST_CASE("Every incomplete state of an automaton or an unordered rule accepts a byte") {
  const char* definition = GENERATE(
      R"({"type": "string", "pattern": "^(?!.*aa)(a|bcd)+x$", "minLength": 3, "maxLength": 7})",
      R"({"type": "string", "pattern": "^(a\\ud800|bcd)$", "maxLength": 3})",
      R"({"type": "string", "format": "uri", "maxLength": 9})",
      R"({"type": "number", "multipleOf": 0.07, "minimum": 9.5, "maximum": 101})",
      R"({"type": "object", "properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2},
          "propertyNames": {"maxLength": 2}})",
      R"({"type": "array", "items": {"enum": [1, 12, 3], "minimum": 2}, "uniqueItems": true})",
      R"({"type": "object", "properties": {"a": false, "b": {"const": 1}, "c": {"const": 2}, "d": {"const": 3}},
          "required": ["c"], "minProperties": 2, "maxProperties": 2})");
  CAPTURE(definition);
  const schema::Schema schema(Json::parse(definition));
  schema::Matcher matcher = schema.make_matcher();
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::string text;
    for (schema::Matcher::State state = matcher.start(); !matcher.is_complete(state);) {
      std::string allowed_bytes;
      for (char byte = '!'; byte <= '~'; ++byte) {
        if (matcher.next(state, byte) != schema::Matcher::dead) allowed_bytes += byte;
      }
      CAPTURE(text);
      REQUIRE_FALSE(allowed_bytes.empty());
      text += allowed_bytes[random() % allowed_bytes.size()];
      state = matcher.next(state, text.back());
    }
  }
}

}  // namespace qwren
