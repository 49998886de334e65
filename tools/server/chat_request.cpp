#include "tools/server/chat_request.h"

#include "tools/openai/chat_messages.h"
#include "tools/openai/unused_fields.h"

namespace qwren::tools {
namespace {

Json make_object_schema() { return Json::Object{{"type", "object"}}; }

std::optional<Json> read_response_format(FieldReader format) {
  const std::string& type = format.get("type").as_string();
  std::optional<Json> schema;
  if (type == "json_object") {
    const Json* definition = format.find("schema");  // llama.cpp's
    schema = definition != nullptr ? *definition : make_object_schema();
  } else if (type == "json_schema") {
    FieldReader wrapper(format.get("json_schema"));
    schema = wrapper.get("schema");
    reject_unused_fields(wrapper, FieldContext::json_schema);
  } else if (type != "text") {
    throw_invalid_input("the type \"", type, "\" is not supported");
  }
  reject_unused_fields(format, FieldContext::json_schema);
  return schema;
}

// From OpenAI's field, or from ours, vLLM's or llama.cpp's.
std::optional<Json> read_schema(FieldReader& fields) {
  std::optional<Json> schema;
  if (const Json* format = fields.find("response_format"))
    schema = run_with_error_context("response_format", [&] { return read_response_format(FieldReader(*format)); });
  for (const char* name : {"schema", "guided_json", "json_schema"}) {
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    if (schema) throw_invalid_input('"', name, "\" cannot be combined with another field that gives a schema");
    if (value->is<std::string>()) {
      if (const Json* built_in = extraction::find_built_in_schema(value->as_string())) value = built_in;
    }
    schema = value->is<std::string>() ? run_with_error_context(name, [&] { return Json::parse(value->as_string()); })
                                      : *value;
  }
  return schema;
}

// A schema's size is known only once it is compiled, so one at a time is compiled with no reservation.
std::shared_ptr<const extraction::RecordSchema> compile_reserved_schema(const Json& definition, RequestMemory& memory,
                                                                        const Deadline& deadline) {
  static std::mutex compile_mutex;
  const auto compile = [&] { return run_with_error_context("the schema", [&] { return compile_schema(definition); }); };
  size_t bytes = 0;
  {
    const std::lock_guard lock(compile_mutex);
    std::shared_ptr<const extraction::RecordSchema> schema = compile();
    bytes = memory.get_bytes() + schema->get_byte_count() + schema->definition_text.size();
    const bool is_reserved = memory.try_resize(bytes);
    if (is_reserved) return schema;
  }
  // Waiting under the lock could deadlock with requests that hold memory and need the lock.
  memory.resize(bytes, deadline.get_remaining_ms());
  return compile();
}

ChatReplyOptions read_reply_options(FieldReader& fields) {
  ChatReplyOptions options;
  options.stream = fields.get_boolean("stream", false);
  constexpr int max_top_logprob_count = 20;  // as OpenAI's
  if (const Json* top = fields.find("top_logprobs"))
    options.top_logprob_count = static_cast<size_t>(top->as_integer(0, max_top_logprob_count));
  if (const Json* value = fields.find("stream_options")) {
    FieldReader stream_options(*value);
    options.include_usage = stream_options.get_boolean("include_usage", false);
    run_with_error_context("stream_options",
                           [&] { reject_unused_fields(stream_options, FieldContext::stream_options); });
  }
  return options;
}

// Reserves the memory for tokenising and decoding before either is done.
TextInput prepare_reserved_input(TextRequest request, ChatMessages messages, const TextWorker& worker,
                                 RequestMemory& memory) {
  constexpr size_t bytes_per_text_byte = 64, bytes_per_decoded_pixel = 8, bytes_per_position = 64;
  const vl::Config& config = worker.get_model().config;
  const size_t context_pixels = config.context_length * config.vision.get_pixels_per_token();
  const size_t max_pixels = messages.page_count * static_cast<size_t>(messages.pixel_limits.max);
  const size_t prediction_bytes = request.prediction ? request.prediction->get_byte_count() : 0;
  const size_t retained_bytes =
      memory.get_bytes() + prediction_bytes + Image::channels * std::min(max_pixels, context_pixels);
  // The last turn may have no text, so this counts any schema that could be shown.
  const size_t schema_bytes = shows_schema(request, false) ? request.schema->definition_text.size() : 0;
  const size_t text_bytes = messages.text_bytes + schema_bytes + (request.system ? request.system->size() : 0);
  memory.resize(retained_bytes + text_bytes * bytes_per_text_byte + messages.max_image_pixels * bytes_per_decoded_pixel,
                request.deadline.get_remaining_ms());
  request.messages = std::move(messages.turns);
  request.pixel_limits = messages.pixel_limits;
  TextInput input = worker.prepare_input(std::move(request));
  memory.resize(
      std::min(memory.get_bytes(), retained_bytes + input.generation.prompt.tokens.size() * bytes_per_position));
  return input;
}

}  // namespace

ChatRequest read_chat_request(FieldReader& fields, const TextWorker& worker, RequestMemory& memory,
                              const CacheScope& cache_scope) {
  TextRequest request;
  const std::optional<Json> schema = read_schema(fields);
  const ChatReplyOptions reply = read_reply_options(fields);
  read_fields(fields, get_text_fields(), request);
  if (schema) request.schema = compile_reserved_schema(*schema, memory, request.deadline);
  if (fields.get_boolean("logprobs", reply.top_logprob_count > 0))
    request.top_logprobs = std::max(1, static_cast<int>(reply.top_logprob_count));
  request.cache_scope = cache_scope;
  const auto monitor_converter = [&memory](size_t output_bytes) { memory.reserve_converter_output(output_bytes); };
  ChatMessages messages = read_chat_messages(fields, worker, monitor_converter);
  reject_unused_fields(fields, FieldContext::chat);
  return {prepare_reserved_input(std::move(request), std::move(messages), worker, memory), reply};
}

}  // namespace qwren::tools
