#include "models/engine/text/text_pipeline.h"

namespace qwren {
namespace {

// Where a draft can change the last bits, its length must not depend on the clock, or a seed would not repeat.
DraftPolicy create_draft_policy(const Backend& backend) {
  constexpr double gpu_row_cost = 1.0 / 7;
  return backend.is_batch_invariant() ? DraftPolicy() : DraftPolicy(gpu_row_cost);
}

// The rows of `image` among the next `row_count` of the sequence. Its size is not positive if there are none.
Range find_image_rows(const vl::PromptImage& image, const KvSequence& sequence, int row_count) {
  return {std::max(image.tokens.begin, sequence.get_length()),
          std::min(image.tokens.end, sequence.get_length() + row_count)};
}

}  // namespace

TextPipeline::TextPipeline(const Model& model, Backend& backend, int page_count)
    : model_(model),
      backend_(backend),
      cache_(model.get_decoder().make_cache(backend, page_count)),
      draft_policy_(create_draft_policy(backend)),
      empty_token_set_(model.config.vocabulary_size),
      banned_tokens_(empty_token_set_),
      penalized_tokens_(empty_token_set_),
      steps_(backend) {}

void TextPipeline::prepare(TextJob& job) {
  job.check_timeout();
  if (!job.status) job.run_tower_layer(backend_);
}

// The draft is appended to the prompt for the duration of the step.
Segment TextPipeline::add_draft(TextJob& job, int row_count, int job_count) {
  vl::Prompt& prompt = job.generation_.prompt;
  const Position* positions = &prompt.positions[job.sequence->get_length()];
  job.draft_tokens_.clear();
  if (row_count < job.count_pending_rows()) return {job.sequence.get(), row_count, 0, positions};

  job.capture_errors([&] { job.schedule_draft(draft_policy_, job_count); });
  for (const Token token : job.draft_tokens_) prompt.append(token);
  return {job.sequence.get(), row_count + job.get_draft_length(), 1 + job.get_draft_length(), positions};
}

TextPipeline::Shape TextPipeline::get_shape(const std::vector<ScheduledJob<TextJob>>& batch) const {
  Shape shape{StepShape(segments_)};
  for (const auto& [job, row_count] : batch) {
    shape.has_log_probabilities |= job->needs_log_probability();
    for (const vl::PromptImage& image : job->generation_.prompt.images)
      shape.has_images |= find_image_rows(image, *job->sequence, row_count).size() > 0;
  }
  return shape;
}

// Sampling is the last layer, so that its inputs can be written while the others run.
TextPipeline::Step TextPipeline::create_step(const Shape& shape) const {
  const int row_count = shape.rows.row_count, width = model_.get_image_embedding_width();
  Step step{shape};
  Graph graph;
  step.inputs = StepInputs(graph, shape.rows);
  step.ids = graph.input<Token>(row_count);
  Value image_rows;
  if (shape.has_images) {
    step.image_rows = backend_.allocate(sizeof(float) * row_count * width);
    image_rows = graph.external(step.image_rows.get(), row_count, width);
  }
  step.logits = graph.output(model_.forward(graph, step.ids, image_rows, step.inputs, cache_));
  graph.begin_layer("model.sampler");
  step.sampler = Sampler(graph, step.logits);
  if (shape.has_log_probabilities)
    step.log_probabilities = graph.output(graph.token_log_probability(step.logits, step.sampler.get_tokens()));
  step.plan = backend_.plan(std::move(graph));
  return step;
}

void TextPipeline::write_rows(Step& step, const TextJob& job, int row_count, int first_row) {
  const vl::Prompt& prompt = job.generation_.prompt;
  const int first_index = job.sequence->get_length();
  Token* ids = step.plan->input<Token>(step.ids);
  std::copy_n(&prompt.tokens[first_index], row_count, ids + first_row);
  if (!step.shape.has_images) return;

  const size_t row_bytes = sizeof(float) * model_.get_image_embedding_width();
  for (size_t i = 0; i < prompt.images.size(); ++i) {
    const Range indices = find_image_rows(prompt.images[i], *job.sequence, row_count);
    if (indices.size() <= 0) continue;
    const int row = first_row + indices.begin - first_index, image_row = indices.begin - prompt.images[i].tokens.begin;
    std::fill_n(ids + row, indices.size(), -1);
    backend_.copy(step.image_rows.get() + row * row_bytes, job.image_embeddings_[i].get() + image_row * row_bytes,
                  indices.size() * row_bytes);
  }
}

// Each token is sampled as if the draft tokens before it had been accepted.
void TextPipeline::write_sampler_inputs(Step& step, TextJob& job, int first_output) {
  const int position = job.generation_.prompt.size() - job.get_draft_length();
  penalized_tokens_ = job.penalized_tokens_;
  for (int i = 0; i <= job.get_draft_length(); ++i) {
    if (i > 0) penalized_tokens_.insert(job.draft_tokens_[i - 1]);
    if (job.grammar_) {
      if (!vocabulary_) vocabulary_.emplace(model_.tokenizer, model_.config.vocabulary_size);
      const bool may_end = job.grammar_->compute_mask(*vocabulary_, job.draft_tokens_, i, banned_tokens_);
      for (const Token token : model_.config.stop_tokens) {
        if (may_end) {
          banned_tokens_.erase(token);
        } else {
          banned_tokens_.insert(token);
        }
      }
      if (banned_tokens_.is_full()) {
        throw_runtime_error("constrained decoding failed: the schema masks all ", model_.config.vocabulary_size,
                            " tokens at output index ", job.result_.tokens.size() + i);
      }
    }
    step.sampler.set(*step.plan, first_output + i, {job.generation_.sampling, position + i}, penalized_tokens_,
                     job.grammar_ ? banned_tokens_ : empty_token_set_);
  }
}

void TextPipeline::run_step(Step& step, const std::vector<ScheduledJob<TextJob>>& batch) {
  if (step.has_stale_image_rows)
    backend_.clear(step.image_rows.get(),
                   sizeof(float) * step.shape.rows.row_count * model_.get_image_embedding_width());
  step.has_stale_image_rows = step.shape.has_images;
  int first_row = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    write_rows(step, *batch[i].job, segments_[i].row_count, first_row);
    first_row += segments_[i].row_count;
  }
  step.inputs.fill(*step.plan, segments_);

  // A schema's mask takes long enough to be worth building during the forward pass.
  const auto has_schema = [](const ScheduledJob<TextJob>& scheduled) { return scheduled.job->grammar_.has_value(); };
  const int layer_count = step.plan->get_graph().get_layer_count();
  const int early_layer_count = std::any_of(batch.begin(), batch.end(), has_schema) ? layer_count - 1 : 0;
  if (early_layer_count > 0) step.plan->start_layers({0, early_layer_count});
  for (int i = 0, output = 0; i < static_cast<int>(batch.size()); output += segments_[i].output_count, ++i) {
    TextJob& job = *batch[i].job;
    if (segments_[i].output_count > 0) job.capture_errors([&] { write_sampler_inputs(step, job, output); });
  }
  step.plan->run_layers({early_layer_count, layer_count});
}

void TextPipeline::read_tokens(Step& step, TextJob& job, int first_output) {
  Plan& plan = *step.plan;
  int accepted_count = 0;
  for (int i = 0; !job.status; ++i) {
    const Token token = step.sampler.read_token(plan, first_output + i);
    const size_t row = first_output + i;
    const double logprob = job.needs_log_probability() ? plan.output<double>(step.log_probabilities)[row] : 0;
    const float* logits =
        job.generation_.top_logprobs > 0 ? plan.output<float>(step.logits) + row * step.logits.column_count : nullptr;
    const bool is_accepted = job.accept_token(token, logprob, logits);
    if (!is_accepted || i == job.get_draft_length() || token != job.draft_tokens_[i]) break;
    ++accepted_count;
  }
  job.count_draft_tokens(accepted_count);
}

void TextPipeline::advance(const std::vector<ScheduledJob<TextJob>>& batch) {
  const Stopwatch stopwatch;
  segments_.clear();
  for (const auto& [job, row_count] : batch) {
    job->check_timeout();
    segments_.push_back(add_draft(*job, row_count, static_cast<int>(batch.size())));
  }
  const Shape shape = get_shape(batch);
  Step& step = steps_.get_entry(shape, [&] { return create_step(shape); });
  run_step(step, batch);
  draft_policy_.record_step(shape.rows.row_count, stopwatch.get_elapsed_ms());

  for (int i = 0, output = 0; i < static_cast<int>(batch.size()); output += segments_[i].output_count, ++i) {
    TextJob& job = *batch[i].job;
    vl::Prompt& prompt = job.generation_.prompt;
    prompt.truncate(prompt.size() - job.get_draft_length());
    if (job.result_.tokens.empty()) {
      job.result_.prefill_ms += stopwatch.get_elapsed_ms();
      job.report_progress();
    }
    if (segments_[i].output_count == 0) continue;
    job.capture_errors([&] { read_tokens(step, job, output); });
    job.sequence->truncate(std::min(job.sequence->get_length(), prompt.size() - 1));
  }
}

}  // namespace qwren
