#include <filesystem>
#include <thread>

#include "ggml/base/json.h"
#include "ggml/base/os/input_file.h"
#include "ggml/base/os/output_file.h"
#include "ggml/base/utf8.h"
#include "ggml/formats.h"
#include "tests/support/catch.h"

namespace qwren {

TEST_CASE("A JSON decimal is the nearest double") {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const uint64_t random = compute_splitmix64(seed);
    const std::string fraction = std::to_string(compute_splitmix64(random)).substr(1, 1 + seed % 17);
    const std::string text = concat(seed % 3 == 0 ? "-" : "", random % 1000, '.', fraction);
    REQUIRE(Json::parse(text).as_number(-1000, 1000) == std::strtod(text.c_str(), nullptr));
  }
}

TEST_CASE("JSON round-trips through parse and dump") {
  const std::string text = R"({"b": [1, -2.5, 1e-06, 9007199254740993, true, null], "a": "é\n\u0001\"\\/", "c": {}})";
  const Json json = Json::parse(text);
  CHECK(json.dump() == text);
  CHECK(json["b"].as_array()[1].as_number(-3, 0) == -2.5);
  CHECK(Json::parse(R"( "\ud83d\ude00\/" )").as_string() == "😀/");
  CHECK(Json(0.1 + 0.2).dump() == "0.30000000000000004");
}

TEST_CASE("JSON outside the standard is refused") {
  const char* text =
      GENERATE("", "[1,]", "{\"a\":1,}", "01", "1.", "-", "+1", "1e", "1e999", "NaN", "tru", "[1 2]", "1 1", "{a:1}",
               "\"a", "\"\t\"", "\"\\x\"", "\"\\u12\"", "\"\\u-123\"", "\"\\ud800\"", "\"\\udc00\"");
  CHECK_ERROR(Json::parse(text), "invalid JSON at byte");
}

TEST_CASE("JSON errors name their cause") {
  CHECK_ERROR(Json::parse(R"({"a": 1, "b": 2, "a": 3})"), "\"a\" twice");
  CHECK_ERROR(Json::parse(std::string(100000, '[')), "nested");
  CHECK_ERROR(Json::parse("\"\xFF\""), "UTF-8");
  const Json json = Json::parse(R"({"width": 7, "mean": ["x"]})");
  CHECK_ERROR(json["height"], "no \"height\"");
  CHECK_ERROR(json["width"].as_integer(1, 5), "\"width\" is 7, outside 1 to 5");
  CHECK_ERROR(json["mean"].as_array()[0].as_number(0, 1), "\"mean\" must be a number");
}

TEST_CASE("Ill-formed UTF-8 is refused") {
  CHECK(decode_utf8("aé€😀") == U"aé€😀");
  const std::string bytes =
      GENERATE("\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82");
  CHECK_ERROR(decode_utf8("ab" + bytes), "at byte 2");
}

TEST_CASE("Utf8Stream buffers incomplete sequences and replaces invalid ones") {
  Utf8Stream stream;
  CHECK(stream.push("a\xF0\x9F") == "a");
  CHECK(stream.push("\x98").empty());
  CHECK(stream.push("\x80\xE2\x82z\xFF\xC3") == "😀\uFFFDz\uFFFD");
  CHECK(stream.finish() == "\uFFFD");
}

TEST_CASE("16-bit floats round to nearest, and ties to even") {
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = to_float(F16{bits});
    const float high = to_float(F16{static_cast<uint16_t>(bits + 1)});
    if (to_f16(low).bits != bits || to_f16((low + high) / 2).bits != bits + bits % 2) FAIL(bits);
  }
  CHECK(to_float(F16{0xC500}) == -5.0F);
  CHECK(to_float(F16{0x0001}) == 0x1p-24F);
  CHECK(to_f16(65520.0F).bits == 0x7C00);
  CHECK(to_float(to_bf16(1.0F + 0x1p-8F)) == 1.0F);
  CHECK(to_float(to_bf16(1.0F + 0x3p-8F)) == 1.0F + 0x1p-6F);
}

TEST_CASE("An output file replaces the old one only when it is committed") {
  const std::string path = concat(QWREN_TEST_MODELS "/output-", get_process_id());
  const auto write = [&](const char* text, bool commit) {
    OutputFile file(path);
    file.write_at(0, text);
    CHECK_ERROR(OutputFile(path), "another program");
    if (commit) file.commit();
  };
  write("old", true);
  write("abandoned", false);
  CHECK(read_file(path, 100) == "old");
  CHECK_FALSE(std::filesystem::exists(path + ".partial"));
  write("new", true);
  CHECK(read_file(path, 100) == "new");
  CHECK_ERROR(read_file("/dev/zero", 1 << 20), "limit of 1 MiB");
  std::filesystem::remove(path);
}

TEST_CASE("Concurrent writers never truncate a committed output file") {
  const std::string path = concat(QWREN_TEST_MODELS "/contested-", get_process_id());
  std::atomic<int> failure_count{0};
  const auto write = [&] {
    for (int attempt = 0; attempt < 5000; ++attempt) {
      try {
        OutputFile file(path);
        file.append("whole");
        file.commit();
        failure_count += read_file(path, 100) != "whole" ? 1 : 0;
        attempt += 10;
      } catch (const Error& error) {
        failure_count += ends_with(error.what(), "another program is writing it") ? 0 : 1;
      }
    }
  };
  std::thread others[] = {std::thread(write), std::thread(write), std::thread(write)};
  for (std::thread& other : others) other.join();
  std::filesystem::remove(path);
  CHECK(failure_count == 0);
}

}  // namespace qwren
