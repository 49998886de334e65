#include "tools/openai/unused_fields.h"

#include <algorithm>
#include <map>

#include "ggml/base/error.h"

namespace qwren::tools {
namespace {

// For each field, the values with which it has no effect, as Json::dump writes them.
using NoOpValues = std::map<std::string_view, std::vector<std::string_view>>;

NoOpValues merge_tables(NoOpValues first, NoOpValues second) {
  first.merge(second);
  return first;
}

const NoOpValues& get_no_op_values(FieldContext context) {
  const std::vector<std::string_view> any_value;
  // clang-format off
  static const NoOpValues both_routes{
      // Labels, and hints about storage, billing and caching.
      {"user", any_value}, {"metadata", any_value}, {"store", any_value}, {"service_tier", any_value},
      {"safety_identifier", any_value}, {"prompt_cache_key", any_value}, {"prompt_cache_options", any_value},
      {"prompt_cache_retention", any_value}, {"request_id", any_value}, {"session_id", any_value},
      {"cache_prompt", any_value}, {"id_slot", any_value}, {"keep_alive", any_value},
      // OpenAI
      {"n", {"1"}}, {"frequency_penalty", {"0"}}, {"presence_penalty", {"0"}}, {"logit_bias", {"{}", "[]"}},
      // vLLM
      {"best_of", {"1"}}, {"use_beam_search", {"false"}}, {"length_penalty", {"1"}}, {"min_p", {"0"}}, {"priority", {"0"}},
      // llama.cpp. A sampler that must be off may have any parameters.
      {"typical_p", {"1"}}, {"tfs_z", {"1"}}, {"min_keep", {"0"}}, {"dynatemp_range", {"0"}}, {"mirostat", {"0"}},
      {"xtc_probability", {"0"}}, {"dry_multiplier", {"0"}}, {"repeat_last_n", {"-1"}}, {"lora", {"[]"}},
      {"dry_base", any_value}, {"dry_allowed_length", any_value}, {"dry_penalty_last_n", any_value},
      {"dry_sequence_breakers", any_value}, {"dynatemp_exponent", any_value}, {"mirostat_tau", any_value},
      {"mirostat_eta", any_value}, {"xtc_threshold", any_value},
      // Ollama
      {"options", {"{}"}}};
  static const std::map<FieldContext, NoOpValues> tables{
      {FieldContext::chat, merge_tables(both_routes, {
          // OpenAI
          {"tools", {"[]"}}, {"tool_choice", {R"("none")", R"("auto")"}}, {"parallel_tool_calls", any_value},
          {"functions", {"[]"}}, {"function_call", {R"("none")", R"("auto")"}}, {"modalities", {R"(["text"])"}},
          {"reasoning_effort", {R"("none")"}}, {"verbosity", {R"("medium")"}},
          // vLLM
          {"min_tokens", {"0"}}, {"stop_token_ids", {"[]"}}, {"bad_words", {"[]"}}, {"documents", {"[]"}},
          {"include_stop_str_in_output", {"false"}}, {"skip_special_tokens", {"true"}},
          {"spaces_between_special_tokens", any_value}, {"echo", {"false"}}, {"add_generation_prompt", {"true"}},
          {"continue_final_message", {"false"}}, {"add_special_tokens", {"false"}}, {"include_reasoning", any_value},
          {"return_token_ids", {"false"}}, {"enable_thinking", {"false"}},
          {"chat_template_kwargs", {"{}", R"({"enable_thinking": false})"}},
          // llama.cpp
          {"n_predict", {"-1"}}, {"n_probs", {"0"}}, {"n_keep", any_value}, {"grammar", {R"("")"}},
          {"timings_per_token", any_value}, {"return_progress", any_value}, {"reasoning_format", any_value},
          // Ollama
          {"think", {"false"}}, {"raw", {"false"}}, {"format", {R"("")"}}, {"images", {"[]"}}})},
      {FieldContext::speech, merge_tables(both_routes, {
          {"speed", {"1"}}, {"stream_format", {R"("audio")"}}, {"sample_rate", {"24000"}}})},
      // Clients send earlier replies back with all their fields. The chat template has no use for a name or for reasoning.
      {FieldContext::message, {
          {"name", any_value}, {"id", any_value}, {"annotations", any_value}, {"parsed", any_value},
          {"reasoning", any_value}, {"reasoning_content", any_value}, {"thinking", any_value},
          {"provider_specific_fields", any_value}, {"cache_control", any_value}, {"refusal", {R"("")"}},
          {"tool_calls", {"[]"}}, {"prefix", {"false"}}}},
      {FieldContext::content_part, {
          {"cache_control", any_value}, {"prompt_cache_breakpoint", any_value}, {"uuid", any_value},
          {"annotations", any_value}}},
      {FieldContext::stream_options, {{"include_obfuscation", any_value}, {"continuous_usage_stats", {"false"}}}},
      {FieldContext::json_schema, {{"name", any_value}, {"description", any_value}, {"strict", any_value}}},
      {FieldContext::other, {}}};
  // clang-format on
  return tables.at(context);
}

}  // namespace

void reject_unused_fields(const FieldReader& fields, FieldContext context) {
  const NoOpValues& table = get_no_op_values(context);
  for (const auto& [name, value] : fields.get_object()) {
    if (value.is_null() || fields.was_read(name)) continue;
    const auto entry = table.find(name);
    if (entry == table.end()) throw_invalid_input("the field \"", name, "\" is not supported");
    const std::vector<std::string_view>& no_op_values = entry->second;
    if (no_op_values.empty() || std::count(no_op_values.begin(), no_op_values.end(), value.dump()) > 0) continue;
    throw_invalid_input("the field \"", name, "\" is not supported, except as ", no_op_values.front());
  }
}

}  // namespace qwren::tools
