#include "models/runtime/request.h"

#include <charconv>
#include <random>

namespace qwren {
namespace {

constexpr int max_token_field_value = 1 << 20;

void convert_value(const Json& value, bool& target) { target = value.as_boolean(); }
void convert_value(const Json& value, int& target) {
  target = static_cast<int>(value.as_integer(INT32_MIN, INT32_MAX));
}
void convert_value(const Json& value, double& target) { target = value.as_number(-INFINITY, INFINITY); }
void convert_value(const Json& value, float& target) {
  target = static_cast<float>(value.as_number(-INFINITY, INFINITY));
}
void convert_value(const Json& value, std::string& target) { target = value.as_string(); }
void convert_value(const Json& value, Deadline& target) { convert_value(value, target.limit_ms); }

// JSON's integers are signed, so a seed from 2^63 on is a string, as in results.
void convert_value(const Json& value, uint64_t& seed) {
  if (!value.is<std::string>()) {
    seed = value.as_integer(INT64_MIN, INT64_MAX);
    return;
  }
  const std::string& text = value.as_string();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size())
    throw_invalid_input("\"seed\" must be a whole number from 0 to ", UINT64_MAX, ", not \"", text, '"');
}

void convert_value(const Json& value, std::vector<std::string>& stop_strings) {
  constexpr size_t max_count = 16, max_bytes = 256;
  for (const Json& item : value.is<Json::Array>() ? value.as_array() : Json::Array{value}) {
    const std::string& text = item.as_string();
    if (text.empty() || text.size() > max_bytes || stop_strings.size() == max_count)
      throw_invalid_input("\"stop\" takes up to ", max_count, " strings, each of 1 to ", max_bytes, " bytes");
    stop_strings.push_back(text);
  }
}

void convert_value(const Json& value, std::shared_ptr<const extraction::RecordSchema>& target) {
  const Json* definition = value.is<std::string>() ? extraction::find_built_in_schema(value.as_string()) : &value;
  if (definition == nullptr)
    throw_invalid_input("\"schema\" must be a JSON Schema, \"receipt\" or \"invoice\", not ", value.dump());
  target = run_with_error_context("the schema", [&] { return compile_schema(*definition); });
}

// A string, or OpenAI's {"type": "content", "content": ...} with a string or a list of text parts.
void convert_value(const Json& value, std::shared_ptr<const ExpectedText>& target) {
  run_with_error_context("prediction", [&] {
    const Json& content = value.is<Json::Object>() ? FieldReader(value).get("content") : value;
    std::string text;
    if (content.is<Json::Array>()) {
      for (const Json& part : content.as_array()) text += FieldReader(part).get("text").as_string();
    } else {
      text = content.as_string();
    }
    target = std::make_shared<ExpectedText>(text);
  });
}

void convert_value(const Json& value, tts::TextFeed& target) {
  const std::string& name = value.as_string();
  if (name != "whole" && name != "streamed")
    throw_invalid_input("\"text_feed\" must be whole or streamed, not \"", name, '"');
  target = name == "whole" ? tts::TextFeed::whole : tts::TextFeed::streamed;
}

template <class Element>
void convert_value(const Json& value, std::optional<Element>& target) {
  Element element{};
  convert_value(value, element);
  target = std::move(element);
}

template <class Target, class Member, class Owner>
void add_field(FieldTable<Target>& table, Member Owner::*member, FieldSpec spec) {
  table.push_back(
      {std::move(spec), [member](Target& target, const Json& value) { convert_value(value, target.*member); }});
}

// clang-format off
template <class Target>
FieldTable<Target> make_common_fields() {
  FieldTable<Target> table;
  add_field(table, &Request::temperature, {"temperature", FieldType::number, {0, 100}, {"temp", "X"},
            "the sampling temperature; 0 is greedy", "the model's"});
  add_field(table, &Request::top_k, {"top_k", FieldType::integer, {0, INT32_MAX}, {"top-k", "N"},
            "sample from this many likeliest tokens; 0 is all", "the model's"});
  add_field(table, &Request::top_p, {"top_p", FieldType::number, {0, 1}, {"top-p", "X"},
            "sample from the likeliest tokens with this total probability", "the model's"});
  add_field(table, &Request::repeat_penalty, {"repeat_penalty", FieldType::number, {0.01, 100}, {"repeat-penalty", "X"},
            "discourage tokens that have occurred; 1 is off", "the model's", "repetition_penalty"});
  add_field(table, &Request::seed, {"seed", FieldType::seed, {}, {"seed", "N", 's'},
            "the same seed gives the same result", "random"});
  add_field(table, &Request::ignore_eos, {"ignore_eos", FieldType::boolean, {}, {"ignore-eos"},
            "generate up to the length limit, for timing"});
  add_field(table, &Request::deadline, {"deadline_ms", FieldType::number, {0, 1e12}, {},
            "stop this long after the request arrived"});
  return table;
}

FieldTable<TextRequest> make_text_fields() {
  FieldTable<TextRequest> table = make_common_fields<TextRequest>();
  add_field(table, &TextRequest::max_tokens, {"max_tokens", FieldType::integer, {1, INT32_MAX}, {"max-tokens", "N", 'n'},
            "the longest answer", concat(TextGeneration::default_max_tokens)});
  add_field(table, &TextRequest::max_tokens, {"max_completion_tokens", FieldType::integer, {1, INT32_MAX}, {},
            "overrides max_tokens"});
  add_field(table, &TextRequest::stop, {"stop", FieldType::text_list, {}, {"stop", "TEXT"},
            "end the answer before this text; up to 16 may be given"});
  add_field(table, &TextRequest::system, {"system", FieldType::text, {}, {"system", "TEXT"},
            "replace the system prompt"});
  add_field(table, &TextRequest::schema, {"schema", FieldType::json, {}, {"schema", "FILE"},
            "answer with JSON that satisfies this JSON Schema, or the built-in receipt or invoice"});
  add_field(table, &TextRequest::show_schema, {"show_schema", FieldType::boolean, {}, {"show-schema", nullptr, 0, "no-show-schema"},
            "include the schema in the prompt", "if there is no prompt, or a property has a description"});
  add_field(table, &TextRequest::review_below, {"review_below", FieldType::number, {0, 1}, {"review-below", "P"},
            "with a schema, a confidence below this is a reason in needs_review", concat(TextRequest().review_below)});
  add_field(table, &TextRequest::top_logprobs, {"top_logprobs", FieldType::integer, {0, max_token_field_value}, {"logprobs", "K"},
            "add this many likeliest tokens of each step to the JSON result"});
  add_field(table, &TextRequest::image_min_tokens, {"image_min_tokens", FieldType::integer, {1, max_token_field_value}, {"image-min-tokens", "N"},
            "enlarge smaller images; a token is 28 x 28 pixels"});
  add_field(table, &TextRequest::image_max_tokens, {"image_max_tokens", FieldType::integer, {1, max_token_field_value}, {"image-max-tokens", "N"},
            "shrink larger images", concat(vl::default_max_image_tokens)});
  add_field(table, &TextRequest::timeout_seconds, {"timeout_seconds", FieldType::number, {1e-6, 1e9}, {"timeout", "SECONDS"},
            "stop this long after work on the request began"});
  add_field(table, &TextRequest::prediction, {"prediction", FieldType::json, {}, {"expect", "FILE"},
            "text that the answer will resemble, which makes decoding faster"});
  add_field(table, &TextRequest::no_drafts, {"no_drafts", FieldType::boolean, {}, {"no-drafts"},
            "turn off speculative decoding; the answer is the same"});
  add_field(table, &TextRequest::no_loop_guard, {"no_loop_guard", FieldType::boolean, {}, {"no-loop-guard"},
            "never cut an answer for repeating itself"});
  return table;
}

FieldTable<SpeechRequest> make_speech_fields() {
  FieldTable<SpeechRequest> table = make_common_fields<SpeechRequest>();
  add_field(table, &SpeechRequest::voice, {"voice", FieldType::text, {}, {"voice", "NAME|FILE"},
            "a built-in or saved voice, or one of OpenAI's names", "the first"});
  add_field(table, &SpeechRequest::language, {"language", FieldType::text, {}, {"language", "NAME"},
            "the text's language", "auto"});
  add_field(table, &SpeechRequest::instructions, {"instructions", FieldType::text, {}, {"instruct", "TEXT"},
            "a style, or the description of a voice to design"});
  add_field(table, &SpeechRequest::ref_text, {"ref_text", FieldType::text, {}, {"ref-text", "TEXT"},
            "what the clip to clone says, for a closer clone"});
  add_field(table, &SpeechRequest::text_feed, {"text_feed", FieldType::text, {}, {"text-feed", "whole|streamed"},
            "how the model reads a sentence", "as the reference"});
  add_field(table, &SpeechRequest::max_frames, {"max_frames", FieldType::integer, {1, 8192}, {"max-frames", "N"},
            "the longest sentence, in frames of 80 ms", "the model's"});
  add_field(table, &SpeechRequest::stream, {"stream", FieldType::boolean, {}, {},
            "deliver audio frame by frame, not sentence by sentence", "true"});
  return table;
}

FieldTable<ModelOptions> make_model_fields() {
  FieldTable<ModelOptions> table;
  add_field(table, &ModelOptions::parallel, {"parallel", FieldType::integer, {1, 256}, {"parallel", "N"},
            "the sequences that share a model's steps", concat(ModelOptions().parallel)});
  add_field(table, &ModelOptions::context, {"context", FieldType::integer, {1, 1 << 30}, {"context", "N"},
            "the tokens that an image model's running requests share", "16384 in the server, the model's in C"});
  add_field(table, &ModelOptions::image_max_tokens, {"image_max_tokens", FieldType::integer, {1, max_token_field_value}, {"image-max-tokens", "N"},
            "shrink larger images", concat(vl::default_max_image_tokens)});
  return table;
}
// clang-format on

}  // namespace

SamplingParams Request::resolve_sampling(SamplingParams defaults) const {
  if (temperature) defaults.set_temperature(*temperature);
  return {defaults.temperature, top_k.value_or(defaults.top_k), top_p.value_or(defaults.top_p),
          repeat_penalty.value_or(defaults.repeat_penalty), seed ? *seed : std::random_device()()};
}

const FieldTable<TextRequest>& get_text_fields() {
  static const FieldTable<TextRequest> table = make_text_fields();
  return table;
}

const FieldTable<SpeechRequest>& get_speech_fields() {
  static const FieldTable<SpeechRequest> table = make_speech_fields();
  return table;
}

const FieldTable<ModelOptions>& get_model_fields() {
  static const FieldTable<ModelOptions> table = make_model_fields();
  return table;
}

SpeechRequest read_speech_request(FieldReader& reader) {
  SpeechRequest request;
  read_fields(reader, get_speech_fields(), request);

  if (request.instructions == "") request.instructions.reset();
  return request;
}

std::shared_ptr<const extraction::RecordSchema> compile_schema(const Json& definition) {
  if (definition.dump().size() > schema::Schema::max_bytes) throw_invalid_input("it is larger than the limit of 1 MiB");
  return std::make_shared<extraction::RecordSchema>(definition);
}

bool shows_schema(const TextRequest& request, bool has_prompt_text) {
  return request.schema && request.show_schema.value_or(!has_prompt_text || request.schema->has_descriptions);
}

}  // namespace qwren
