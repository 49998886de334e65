#include <ctime>
#include <random>

#include "models/runtime/result_json.h"
#include "tools/server/chat_request.h"

namespace qwren::tools {
namespace {

Json serialize_logprobs(const TextResult& result, const Tokenizer& tokenizer, size_t top_count) {
  if (result.top_logprobs.empty()) return {};
  const auto make_entry = [&](Token token, float logprob) {
    const std::string_view bytes = tokenizer.get_token_bytes(token);
    Json::Array numbers;
    for (const unsigned char byte : bytes) numbers.emplace_back(int{byte});
    return Json::Object{{"token", repair_utf8(bytes)}, {"logprob", round_to_decimals(logprob, 7)}, {"bytes", numbers}};
  };
  Json::Array content;
  for (size_t step = 0; step < result.tokens.size(); ++step) {
    Json::Array likeliest;
    for (const auto& [id, logprob] : result.top_logprobs[step]) {
      if (likeliest.size() < top_count) likeliest.emplace_back(make_entry(id, logprob));
    }
    Json::Object chosen = make_entry(result.tokens[step], result.token_logprobs[step]);
    chosen.emplace_back("top_logprobs", std::move(likeliest));
    content.emplace_back(std::move(chosen));
  }
  return Json::Object{{"content", std::move(content)}, {"refusal", Json()}};
}

// In whole pages, although the rest of an image may also have been cached.
int count_cached_tokens(const TextResult& result) { return result.cached_token_count / kv_page_size * kv_page_size; }

Json serialize_usage(const TextResult& result) {
  return Json::Object{
      {"prompt_tokens", result.prompt_token_count},
      {"completion_tokens", result.tokens.size()},
      {"total_tokens", result.prompt_token_count + result.tokens.size()},
      {"prompt_tokens_details", Json::Object{{"cached_tokens", count_cached_tokens(result)}}},
      {"completion_tokens_details", Json::Object{{"accepted_prediction_tokens", result.accepted_prediction_count},
                                                 {"rejected_prediction_tokens", result.rejected_prediction_count}}}};
}

class ChatReply {
 public:
  explicit ChatReply(const RequestContext& context)
      : context_(context), worker_(static_cast<TextWorker&>(context.model.worker)) {}

  void run() {
    ChatRequest request = read_chat_request(context_.fields, worker_, context_.memory, context_.cache_scope);
    options_ = request.reply;
    const std::shared_ptr<RequestHandle> handle = worker_.submit(std::move(request.input));
    try {
      context_.stream_output(*handle, [&](const OutputDelta& output) {
        if (options_.stream && (!output.text.empty() || !has_begun())) send_text(output);
      });
    } catch (const Error& error) {
      if (!has_begun()) throw;
      send_event(serialize_error(to_http_error(error)).dump());
      return context_.connection.end_stream();
    }
    record_metrics(handle->get_text_result());
    finish(handle->get_text_result());
  }

 private:
  bool has_begun() const { return context_.connection.get_status() != 0; }
  void send_event(const std::string& data) const { context_.connection.send_chunk("data: " + data + "\n\n"); }

  Json::Object make_envelope(Json::Array choices) const {
    return {{"id", id_},
            {"object", options_.stream ? "chat.completion.chunk" : "chat.completion"},
            {"created", created_},
            {"model", context_.model.name},
            {"choices", std::move(choices)}};
  }

  // The reply begins with the first text, so that a request which the engine refuses still gets its status.
  void send_text(const OutputDelta& output) {
    if (output.text.empty() && !output.is_done) return;
    Json::Object delta{{"content", output.text}};
    if (!has_begun()) {
      context_.connection.begin_stream("text/event-stream");
      delta.emplace_back("role", "assistant");
    }
    send_event(Json(make_envelope({Json::Object{{"index", 0}, {"delta", delta}, {"finish_reason", Json()}}})).dump());
  }

  // OpenAI has one word for every cut; "incomplete" gives ours.
  Json::Object make_last_choice(const TextResult& result, const Json& serialized) const {
    const FinishReason finish = result.status.finish_reason;
    Json::Object choice{
        {"index", 0},
        {options_.stream ? "delta" : "message",
         options_.stream ? Json::Object{}
                         : Json::Object{{"role", "assistant"}, {"content", result.text}, {"refusal", Json()}}},
        {"logprobs", serialize_logprobs(result, worker_.get_model().tokenizer, options_.top_logprob_count)},
        {"finish_reason", finish == FinishReason::stop ? "stop" : "length"}};
    if (finish != FinishReason::stop) choice.emplace_back("incomplete", get_finish_reason_name(finish));
    for (const char* name : {"confidence", "typed", "needs_review", "review_below", "boxes", "points"}) {
      if (const Json* value = serialized.find(name)) choice.emplace_back(name, *value);
    }
    if (!result.detections.empty() && !result.are_detections_mapped) choice.emplace_back("coordinate_space", "resized");
    return choice;
  }

  void finish(const TextResult& result) const {
    const Json serialized = serialize_result(result);
    Json::Object reply = make_envelope({make_last_choice(result, serialized)});
    if (!result.image_infos.empty()) reply.emplace_back("images", serialized["images"]);
    if (options_.stream) send_event(Json(std::exchange(reply, make_envelope({}))).dump());
    reply.emplace_back("usage", serialize_usage(result));
    if (!options_.stream)
      return context_.connection.send_response(200, "application/json", Json(std::move(reply)).dump());
    if (options_.include_usage) send_event(Json(reply).dump());
    send_event("[DONE]");
    context_.connection.end_stream();
  }

  void record_metrics(const TextResult& result) const {
    context_.record_metric(Metrics::prompt_tokens, result.prompt_token_count);
    context_.record_metric(Metrics::cached_tokens, count_cached_tokens(result));
    context_.record_metric(Metrics::generated_tokens, static_cast<double>(result.tokens.size()));
    context_.record_metric(Metrics::drafted_tokens, result.drafted_token_count);
    if (result.first_token_ms > 0) context_.record_metric(Metrics::first_token, result.first_token_ms / 1000);
  }

  const RequestContext& context_;
  TextWorker& worker_;
  const std::string id_ = concat("chatcmpl-", std::hex, std::random_device()(), std::random_device()());
  const int64_t created_ = std::time(nullptr);
  ChatReplyOptions options_;
};

}  // namespace

void handle_chat_request(const RequestContext& context) { ChatReply(context).run(); }

}  // namespace qwren::tools
