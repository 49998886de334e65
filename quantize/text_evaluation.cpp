#include <algorithm>
#include <deque>

#include "models/engine/registry.h"
#include "models/qwen3_tts/config.h"
#include "quantize/evaluation.h"

namespace qwren::quantize {
namespace {

// A dataset's images and texts are limited to these sizes, to bound the run time.
constexpr int max_dataset_image_tokens = 192;
constexpr size_t max_dataset_text_tokens = 320;

void embed_images(const vl::Model& model, Backend& backend, const vl::Prompt& prompt, const Plan::Observer& observer,
                  EvaluationOutput& output) {
  for (const vl::PromptImage& image : prompt.images) {
    LayerwiseRun run = vl::start_image_encoding(model, backend, image.frames);
    run.run_remaining_layers(observer);
    const std::vector<float> embeddings = run.read_output<float>();
    output.image_embeddings.insert(output.image_embeddings.end(), embeddings.begin(), embeddings.end());
  }
}

EvaluationOutput run_sequences(const vl::Model& model, Backend& backend,
                               const std::vector<EvaluationSequence>& sequences, const Plan::Observer& observer) {
  const int embedding_width = model.get_image_embedding_width();
  EvaluationOutput output{{{model.config.vocabulary_size, {}, {}}}, {}, embedding_width, {}};
  int page_count = 0;
  for (const EvaluationSequence& sequence : sequences) page_count += KvSequence::count_pages(sequence.prompt.size());
  KvCache cache = model.get_decoder().make_cache(backend, page_count);

  // A sequence's last token is a target only, not an input.
  std::deque<KvSequence> kv_sequences;
  std::vector<Segment> segments;
  std::vector<Token> ids;
  for (const auto& [prompt, target_count] : sequences) {
    embed_images(model, backend, prompt, observer, output);
    KvSequence& kv_sequence = kv_sequences.emplace_back(cache, prompt.size());
    segments.push_back({&kv_sequence, prompt.size() - 1, target_count, prompt.positions.data()});
    const auto first = ids.insert(ids.end(), prompt.tokens.begin(), prompt.tokens.end() - 1);
    for (const vl::PromptImage& image : prompt.images) std::fill_n(first + image.tokens.begin, image.tokens.size(), -1);
    output.codebooks[0].targets.insert(output.codebooks[0].targets.end(), prompt.tokens.end() - target_count,
                                       prompt.tokens.end());
  }

  Graph graph;
  StepInputs step(graph, StepShape(segments));
  step.skip_non_output_rows = false;
  const Value image_rows = graph.input<float>(static_cast<int>(ids.size()), embedding_width);
  const Value logits = graph.output(model.forward(graph, graph.constant(ids), image_rows, step, cache));
  const std::unique_ptr<Plan> plan = backend.plan(std::move(graph));
  step.fill(*plan, segments);
  auto* row = plan->input<float>(image_rows);
  const float* embedding = output.image_embeddings.data();
  for (const Token id : ids) {
    if (id < 0) {
      std::copy_n(embedding, embedding_width, row);
      embedding += embedding_width;
    } else {
      std::fill_n(row, embedding_width, 0.0F);
    }
    row += embedding_width;
  }
  plan->run(observer);
  output.codebooks[0].logits = plan->copy_output<float>(logits);
  return output;
}

EvaluationSequence make_sequence(const vl::Model& model, const ChatExample& example, int target_count) {
  vl::Message message{vl::Message::Role::user, {}};
  if (example.image) message.parts.emplace_back(*example.image);
  message.parts.emplace_back(example.question);
  vl::PixelLimits limits = vl::get_pixel_limits(model.config.vision, {}, {});
  limits.max = std::min(limits.max, vl::get_pixel_limits(model.config.vision, {}, max_dataset_image_tokens).max);
  limits.min = std::min(limits.min, limits.max);
  EvaluationSequence sequence{vl::build_prompt(model, {message}, limits), 0};

  std::vector<Token> answer = model.tokenizer.encode(example.answer);
  answer.resize(std::min(answer.size(), max_dataset_text_tokens));
  answer.push_back(model.config.turn_end);
  for (const Token token : answer) sequence.prompt.append(token);
  sequence.target_count = std::min(target_count, static_cast<int>(answer.size()));
  return sequence;
}

}  // namespace

Evaluation make_text_evaluation(Backend& backend, std::vector<EvaluationSequence> sequences) {
  return [&backend, sequences = std::move(sequences)](const WeightsFile& file, const Plan::Observer& observer) {
    return run_sequences(*load_vl_model(file), backend, sequences, observer);
  };
}

Evaluation make_dataset_evaluation(const WeightsFile& reference, Backend& backend, const Dataset& dataset,
                                   int target_count) {
  if (reference.get_architecture() == tts::architecture)
    return make_speech_evaluation(reference, backend, dataset.sentences);
  const std::unique_ptr<vl::Model> model = load_vl_model(reference);
  model->config.context_length = INT32_MAX;  // A model with a tiny context must still be quantised.
  std::vector<EvaluationSequence> sequences;
  for (const ChatExample& example : dataset.chat_examples)
    sequences.push_back(make_sequence(*model, example, target_count));
  return make_text_evaluation(backend, std::move(sequences));
}

}  // namespace qwren::quantize
