// What watches an answer as it is written.
#include "models/engine/text/loop_detector.h"
#include "models/engine/text/stop_string_matcher.h"
#include "models/grammar/grammar_state.h"
#include "models/vl/coordinate_mapper.h"
#include "tests/support/catch.h"

namespace qwren {

TEST_CASE("A mask bans exactly the tokens that the grammar refuses") {
  const WeightsFile file(QWREN_TEST_MODELS "/reader-q4.qwren");
  const Tokenizer tokenizer(file, 384);
  const schema::Vocabulary vocabulary(tokenizer, 384);
  const schema::Schema schema(Json::parse(R"({"items": {"anyOf": [{"maxLength": 9}, {"const": "Station total"}]}})"));
  schema::Matcher matcher = schema.make_matcher();
  schema::Matcher::State state = matcher.start();
  TokenSet banned(384);
  for (const char byte : std::string(R"(["Station total", {"é\n": -1.5}, "abcdefghi"])")) {
    vocabulary.compute_mask(matcher, state, banned);
    TokenSet expected(384);
    for (Token token = 0; token < 384; ++token) {
      const std::string_view bytes = tokenizer.get_token_bytes(token);
      if (bytes.empty() || matcher.next(state, bytes) == schema::Matcher::dead) expected.insert(token);
    }
    REQUIRE(banned.get_words() == expected.get_words());
    state = matcher.next(state, byte);
  }
  CHECK(matcher.is_complete(state));
}

TEST_CASE("A record offers what the schema dictates, in the model's spacing, and refuses a repeated key") {
  const WeightsFile file(QWREN_TEST_MODELS "/reader-q4.qwren");
  const Tokenizer tokenizer(file, 384);
  const schema::Schema schema(Json::parse(R"({"required": ["a", "b c"], "properties": {"a": {"type": "string"}}})"));
  schema::GrammarState record(schema, tokenizer);
  const auto write = [&](std::string_view text, double probability = 1) {
    bool accepted = true;
    for (const char& c : text) accepted = record.accept(tokenizer.encode({&c, 1})[0], probability);
    return accepted;
  };
  write("{\n  ");
  CHECK(record.get_forced_text() == "\"a\": \"");
  write("\"a\":\"x");
  CHECK(record.get_forced_text().empty());
  write("\"", 0.5);
  CHECK(record.get_forced_text() == ",\n  \"b c\":");
  CHECK(write(R"(,"b c":{"k/":[0,)"));
  write("12]", 0.5);
  CHECK_FALSE(write(R"(,"\u006b/")"));
  CHECK(write(R"(2")"));
  REQUIRE(record.get_fields().size() == 3);
  CHECK((record.get_fields()[0].pointer == "/a" && record.get_fields()[0].probability == 0.5));
  CHECK((record.get_fields()[2].pointer == "/b c/k~1/1" && record.get_fields()[2].probability == 0.125));
}

TEST_CASE("A loop is found, and a table's equal rows are not one") {
  const auto tokens_until_loop = [](int period, int copied = 0, int counter_step = 0) {
    LoopDetector detector;
    for (int i = 0; i < copied; ++i) detector.add_prompt_token(i % period);
    detector.add_prompt_token(-2);
    int count = 0;
    while (count < 4096 && !detector.add_output_token(count % period == 0 ? count * counter_step : count % period))
      ++count;
    return count + 1;
  };
  CHECK(tokens_until_loop(3) == 512);
  CHECK(tokens_until_loop(20) == 800);
  CHECK(tokens_until_loop(300) == 2048);
  CHECK(tokens_until_loop(20, 1000) > 1000);
  CHECK(tokens_until_loop(20, 0, 1) > 4096);
}

TEST_CASE("Coordinates are mapped however the text is cut, and other numbers are not") {
  const std::string output =
      R"(2 cats: [{"label": "no. 7", "bbox_2d": [10, 20, 30.0, 40], "age": 3}, {"point_2d": [[1,2],[3,4]]}] )"
      R"(<p data-bbox="1 2 3 4">5</p> <points x1="5" y1="6" alt="9 x">8</points> "bbox_2d": null, 6)";
  vl::CoordinateMapper mapper({100, 100}, {200, 300});
  std::string text;
  const size_t piece = GENERATE(1, 7, 1000);
  for (size_t at = 0; at < output.size(); at += piece) mapper.push(output.substr(at, piece), text);
  mapper.finish(text);
  CHECK(text == R"(2 cats: [{"label": "no. 7", "bbox_2d": [20, 60, 60, 120], "age": 3}, {"point_2d": [[2,6],[6,12]]}] )"
                R"(<p data-bbox="2 6 6 12">5</p> <points x1="10" y1="18" alt="9 x">8</points> "bbox_2d": null, 6)");
  const std::vector<vl::Detection> detections = mapper.get_detections(text);
  REQUIRE(detections.size() == 5);
  CHECK((detections[0].label == "no. 7" && detections[0].coordinates == std::vector{20, 60, 60, 120}));
  CHECK((detections[4].label == "9 x" && detections[4].coordinates == std::vector{10, 18}));
}

TEST_CASE("Boxes are mapped under each usual key, and fractions are kept") {
  vl::CoordinateMapper mapper({100, 100}, {200, 300});
  std::string text;
  mapper.push(R"({"bbox": [1, 2, 3, 4], "box_2d": [5, 6, 7, 8], "bbox": [0.1, 0.2, 0.5, 1.0]})", text);
  CHECK(text == R"({"bbox": [2, 6, 6, 12], "box_2d": [10, 18, 14, 24], "bbox": [0.1, 0.2, 0.5, 1.0]})");
  CHECK(mapper.get_detections(text).at(2).coordinates == std::vector{20, 60, 100, 300});
}

TEST_CASE("A stop text ends the stream, and a near miss is released") {
  StopStringMatcher matcher({"END", "\n\n"});
  CHECK(matcher.push("an E") == "an ");
  CHECK(matcher.push("N").empty());
  CHECK(matcher.push("E\n") == "ENE");
  CHECK(matcher.finish() == "\n");
  CHECK(matcher.push("x ENDs") == "\nx ");
  CHECK(matcher.has_match());
}

}  // namespace qwren
