#include "tests/fuzz/targets.h"

#include <cstdio>
#include <map>
#include <memory>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/common/tokenizer.h"
#include "models/common/unicode.h"
#include "models/engine/text/drafts/text_aligner.h"
#include "models/extraction/amount.h"
#include "models/extraction/date.h"
#include "models/grammar/json_parser_state.h"
#include "models/grammar/schema.h"
#include "models/media/image_file.h"
#include "models/media/resample.h"
#include "models/media/tiff.h"
#include "models/media/y4m.h"
#include "models/text/sentences.h"
#include "models/vl/coordinate_mapper.h"

namespace qwren::test {
namespace {

// Converts an Error to an invariant violation, for operations on input that was already accepted.
template <class Function>
auto expect_no_error(const Function& function) {
  try {
    return function();
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

void fuzz_json(std::string_view bytes) {
  const std::string text = Json::parse(bytes).dump();
  const std::string round_tripped = expect_no_error([&] { return Json::parse(text).dump(); });
  check_invariant(expect_no_error([&] { return Json::parse(round_tripped).dump(); }) == round_tripped,
                  "JSON serialisation round-trips");
}

// Generates a value by choosing randomly among the bytes that the schema allows.
void fuzz_schema(std::string_view bytes) {
  const schema::Schema schema(Json::parse(bytes));
  schema::Matcher matcher = schema.make_matcher();
  schema::JsonParserState parser;
  schema::Matcher::State state = matcher.start();
  std::string text;
  for (uint64_t random = compute_fingerprint(bytes); text.size() < 200 && !matcher.is_complete(state);) {
    random = compute_splitmix64(random);
    int attempt_count = 0;
    char byte = random % 3 == 0 ? "\"]},"[random >> 8 & 3] : static_cast<char>(random >> 8);
    while (matcher.next(state, byte) == schema::Matcher::dead) {
      ++attempt_count;
      check_invariant(attempt_count < 256, "every incomplete state accepts a byte");
      byte = static_cast<char>(byte + 1);
    }
    state = matcher.next(state, byte);
    text += byte;
    if (!expect_no_error([&] { return parser.push({&byte, 1}, 1); })) return;
  }
  if (matcher.is_complete(state)) expect_no_error([&] { return Json::parse(text); });
}

void fuzz_wav(std::string_view bytes) {
  const AudioBuffer audio = decode_wav(bytes, 1);
  for (const float sample : resample(audio, 2000)) check_invariant(std::isfinite(sample), "resampled audio is finite");
}

void fuzz_exif(std::string_view bytes) {
  read_orientation(bytes);
  if (has_tiff_signature(bytes)) read_tiff_pages(bytes);
}

void fuzz_image(std::string_view bytes) {
  const ImageFile file{std::string(bytes)};
  if (file.size().count_pixels() > 100'000) return;
  check_invariant(file.decode(file.size()).size == file.size(), "the decoded size equals the header's");
  file.decode({28, 28});
}

void fuzz_y4m(std::string_view bytes) {
  BufferedInput input(write_temp_file(bytes));
  Y4mReader reader(input);
  while (const std::optional<std::string> frame = reader.read_frame()) reader.get_format().to_rgb(*frame);
}

void fuzz_tokenizer(std::string_view text) {
  static const WeightsFile file(get_released_path("images.qwren"));
  static const Tokenizer tokenizer(file, INT32_MAX);
  const std::vector<Token> tokens = tokenizer.encode(text);
  check_invariant(tokenizer.encode_at_most(text, tokens.size()) == tokens,
                  "encode_at_most accepts a text at the limit");
  std::string decoded;
  for (const Token token : tokens) {
    check_invariant(!tokenizer.get_token_bytes(token).empty(), "text never encodes to a control token");
    decoded += tokenizer.get_token_bytes(token);
  }
  check_invariant(decode_utf8(decoded) == to_nfc(decode_utf8(text)), "tokens decode to the NFC form of the text");
}

// The plain-text parsers: sentence splitting and coordinate mapping.
void fuzz_text(std::string_view text) {
  tts::SentenceSplitter splitter;
  splitter.push(text);
  splitter.finish();
  for (const tts::Sentence& sentence : splitter.get_sentences())
    check_invariant(sentence.text.size() <= tts::SentenceSplitter::max_bytes, "a sentence has at most max_bytes");
  vl::CoordinateMapper mapper({28, 56}, {1000, 3000});
  std::string mapped;
  mapper.push(text, mapped);
  mapper.finish(mapped);
  for (const vl::Detection& detection : mapper.get_detections(mapped))
    expect_no_error([&] { return decode_utf8(detection.label); });
}

// The first half is an expected text, and the second an answer that arrives byte by byte.
void fuzz_alignment(std::string_view bytes) {
  TextAligner aligner(std::make_shared<ExpectedText>(bytes.substr(0, bytes.size() / 2)));
  Utf8Stream utf8;
  std::string answer;
  for (const char byte : bytes.substr(bytes.size() / 2)) {
    answer += utf8.push({&byte, 1});
    expect_no_error([&] { return decode_utf8(aligner.predict_continuation(answer, 4)); });
  }
}

// The parsers of a record's printed amounts and dates.
void fuzz_record(std::string_view text) {
  const extraction::ParsedAmount amount = expect_no_error([&] { return extraction::parse_amount(text); });
  check_invariant(!(amount.value && amount.is_ambiguous), "an ambiguous amount has no value");
  if (amount.value) {
    const std::string formatted = extraction::format_amount(*amount.value);
    check_invariant(extraction::parse_amount(formatted, {'.'}).value == amount.value, "an amount round-trips");
  }
  if (amount.is_ambiguous)
    check_invariant(extraction::parse_amount(text, {','}).value.has_value(), "a decimal separator settles an amount");
  const extraction::ParsedDate date = expect_no_error([&] { return extraction::parse_date(text); });
  check_invariant(!(date.value && date.is_ambiguous), "an ambiguous date has no value");
  if (date.value) check_invariant(extraction::parse_date(*date.value).value == date.value, "a date round-trips");
}

}  // namespace

void fuzz(std::string_view target, std::string_view bytes) {
  static const std::map<std::string_view, void (*)(std::string_view)> targets{
      {"weights", fuzz_weights},     {"voice", fuzz_voice},   {"json", fuzz_json},
      {"schema", fuzz_schema},       {"http", fuzz_http},     {"wav", fuzz_wav},
      {"exif", fuzz_exif},           {"image", fuzz_image},   {"y4m", fuzz_y4m},
      {"tokenizer", fuzz_tokenizer}, {"text", fuzz_text},     {"csv", fuzz_csv},
      {"xlsx", fuzz_xlsx},           {"record", fuzz_record}, {"alignment", fuzz_alignment}};
  try {
    targets.at(target)(bytes);
  } catch (const Error& error) {
    check_invariant(*error.what() != '\0', "an error has a message");
  }
}

void check_invariant(bool condition, const char* description) {
  if (!condition) throw std::logic_error(concat("invariant violated: ", description));
}

std::string get_released_path(const char* name) { return concat(QWREN_TEST_DATA "/released/", name); }

std::string write_temp_file(std::string_view bytes) {
  static std::unique_ptr<FILE, int (*)(FILE*)> file(nullptr, std::fclose);
  file.reset(std::tmpfile());
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file.get()) != 1)
    throw_runtime_error("tmpfile: ", describe_errno());
  std::rewind(file.get());
  return concat("/dev/fd/", fileno(file.get()));
}

}  // namespace qwren::test
