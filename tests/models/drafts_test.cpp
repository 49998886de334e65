#include "ggml/base/numbers.h"
#include "models/common/text_split.h"
#include "models/engine/text/drafts/drafter.h"
#include "tests/support/catch.h"

namespace qwren {
namespace {

std::vector<std::string> split_pretokens(std::string_view text) {
  const std::u32string code_points = decode_utf8(text);
  std::vector<std::string> pieces;
  for (std::u32string_view rest = code_points; !rest.empty();) {
    const size_t length = find_pretoken_length(rest);
    pieces.emplace_back();
    for (const char32_t code_point : rest.substr(0, length)) append_utf8(pieces.back(), code_point);
    rest.remove_prefix(length);
  }
  return pieces;
}

// The pre-tokens of `answer` that the aligner fails to predict, each followed by a bar.
std::string list_misses(const std::string& expected, const std::string& answer) {
  TextAligner aligner(std::make_shared<ExpectedText>(expected));
  std::string written, misses;
  for (const std::string& piece : split_pretokens(answer)) {
    const std::vector<std::string> predicted = split_pretokens(aligner.predict_continuation(written, 32));
    if (predicted.empty() || predicted[0] != piece) misses += piece + '|';
    written += piece;
  }
  return misses;
}

std::vector<double> make_geometric_probabilities(double rate) {
  std::vector<double> probabilities{rate};
  while (probabilities.size() < max_draft_length) probabilities.push_back(probabilities.back() * rate);
  return probabilities;
}

}  // namespace

TEST_CASE("A wrong, missing or extra word in the expected text costs one miss") {
  const std::string answer = "The ferry leaves the north pier at noon, and the crossing takes 145 minutes.";
  CHECK(list_misses(answer, answer).empty());
  CHECK(list_misses("The ferry leaves the south pier at noon, and the crossing takes 145 minutes.", answer) ==
        " north|");
  CHECK(list_misses("The ferry leaves the old north pier at noon, and the crossing takes 145 minutes.", answer) ==
        " north|");
  CHECK(list_misses("The ferry leaves the north pier at noon, and the cros sing takes 145 minutes.", answer) ==
        " crossing|");
  CHECK(list_misses("The ferry leaves the north pier at noon, and the crossing takes 195 minutes.", answer) == "4|");
  // An omission looks like a wrong word until the next one is known.
  CHECK(list_misses("The ferry leaves the pier at noon, and the crossing takes 145 minutes.", answer) ==
        " north| pier|");
}

TEST_CASE("Other line breaks and Markdown cost a miss once, and are then predicted") {
  CHECK(list_misses("one two\nthree four\nfive six,\nseven (eight)\n(nine)",
                    "one two three four five six, seven (eight) (nine)") == " three|");
  CHECK(list_misses("a hy-\nphen, and a sec-\nond one", "a hyphen, and a second one") == " hyphen|");
  CHECK(list_misses("Title\nSome bold words follow", "# Title\n\nSome **bold** words follow") == "#|\n\n| **|**|");
  CHECK(list_misses("Tea   hot\nMilk  cold\nJuice    cool\nSoup  warm\n",
                    "| Tea | hot |\n| Milk | cold |\n| Juice | cool |\n| Soup | warm |\n") == "|| || |\n|||");
}

TEST_CASE("The aligner follows reordered blocks") {
  const std::string first = "Invoices are due within thirty days.\n",
                    second = "Goods remain ours until they are paid.\n", third = "Returns need the original box.\n";
  CHECK(list_misses(first + second + third, third + first + second) == "Returns|Invoices|");
}

TEST_CASE("The aligner resynchronises in a script without spaces") {
  TextAligner aligner(std::make_shared<ExpectedText>("今天天汽很好，我们去公园。"));
  CHECK(aligner.predict_continuation("今天天气", 32) == "很好，我们去公园。");
}

TEST_CASE("With 1 word in 25 wrong, a long text has few other misses") {
  std::string expected, answer;
  for (uint64_t i = 0; i < 2000; ++i) {
    const auto make_word = [](uint64_t seed) {
      const uint64_t random = compute_splitmix64(seed);
      const uint64_t rank = random % (1 + (random >> 32) % 500);  // Low ranks are frequent, as in a language.
      return std::string{' ', static_cast<char>('a' + rank % 26), static_cast<char>('a' + rank / 26)};
    };
    answer += make_word(i);
    expected += i % 25 == 24 ? " wrong" : make_word(i);
  }
  // A corrected word may also be one of the next few, which looks like an omission.
  const std::string misses = list_misses(expected, answer);
  CHECK(std::count(misses.begin(), misses.end(), '|') <= 2000 / 25 + 4);
}

TEST_CASE("An expected text may be empty or invalid UTF-8, but not too large") {
  CHECK(list_misses("", "a b") == "a| b|");
  CHECK(list_misses("a \xFF b", "a \xEF\xBF\xBD b").empty());
  CHECK_THROWS_WITH(ExpectedText(std::string(ExpectedText::max_bytes + 1, 'a')),
                    "the expected text has 1048577 bytes, and the limit is 1048576");
}

TEST_CASE("A draft is as long as maximises the tokens per second") {
  DraftPolicy policy;
  CHECK(policy.choose_draft_length(make_geometric_probabilities(1), 1) == 0);
  policy.record_step(300, 1200);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(0.99), 1) == 0);
  policy.record_step(1, 45);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(0.005), 1) == 0);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(0.5), 1) == 4);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(0.97), 1) == 18);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(1), 1) == max_draft_length);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(0.3), 8) == 0);
  CHECK(policy.choose_draft_length(make_geometric_probabilities(1), 8) == 8);
}

TEST_CASE("Prompt lookup continues the latest match of three tokens or more") {
  std::vector<Token> draft;
  find_prompt_lookup_draft({9, 1, 2, 3, 4, 1, 2, 3}, draft);
  REQUIRE(draft.size() == max_draft_length);
  CHECK(std::vector<Token>(draft.begin(), draft.begin() + 8) == std::vector<Token>{4, 1, 2, 3, 4, 1, 2, 3});
  find_prompt_lookup_draft({1, 2, 4, 1, 2}, draft);
  CHECK(draft.empty());
}

TEST_CASE("A source's probabilities follow its hits, even while its drafts are not scheduled") {
  const WeightsFile file(QWREN_TEST_MODELS "/reader-q4.qwren");
  const Tokenizer tokenizer(file, INT32_MAX);
  std::string text;
  for (int number = 100; number < 160; ++number) text += concat(number, ' ');
  Drafter drafter(tokenizer, {make_ready_source(std::make_shared<ExpectedText>(text))});
  const auto write_answer = [&](const std::string& answer) {
    for (const Token token : tokenizer.encode(answer)) {
      drafter.propose_draft({0}, nullptr, max_draft_length);
      drafter.record_token(token);
    }
    return drafter.propose_draft({0}, nullptr, max_draft_length).probabilities;
  };
  CHECK(write_answer("qwertyuiopasdfghjklzxcvbnmqwertyuiop").at(0) < 0.1);
  CHECK(write_answer(" " + text.substr(0, 120)).at(15) > 0.8);
}

}  // namespace qwren
