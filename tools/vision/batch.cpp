#include "ggml/base/os/output_stream.h"
#include "models/runtime/result_json.h"
#include "tools/vision/batch_reader.h"
#include "tools/vision/batch_results.h"
#include "tools/vision/duplicate_finder.h"
#include "tools/vision/earlier_answers.h"
#include "tools/vision/markdown.h"
#include "tools/vision/prefetch_queue.h"
#include "tools/vision/rotation_search.h"
#include "tools/vision/session.h"

namespace qwren::tools {
namespace {

// All that decides an answer. The limits on its length and time do not, so a rerun can raise them.
BatchSettings collect_settings(const Session& session, const std::string& text) {
  const TextRequest& request = session.request;
  const SamplingParams sampling = session.worker.resolve_sampling(request);
  const std::optional<uint64_t>& chosen_seed = session.options.request.seed;
  Json::Object settings{{"--model", session.model.file.compute_identity()},
                        {"--prompt", text},
                        {"--system", request.system ? Json(*request.system) : Json()},
                        {"--schema", session.schema_definition.value_or(Json())},
                        {"--image-min-tokens", request.pixel_limits->min},
                        {"--image-max-tokens", request.pixel_limits->max},
                        {"--temp", sampling.temperature},
                        {"--top-k", sampling.top_k},
                        {"--top-p", sampling.top_p},
                        {"--repeat-penalty", sampling.repeat_penalty},
                        {"--seed", chosen_seed ? Json(*chosen_seed) : Json()},
                        {"--ignore-eos", request.ignore_eos}};
  // Last, so that without them the fingerprints of 0.2.0's results still match. Each has a type of its own, so no two
  // can be confused.
  for (const std::string& stop : request.stop) settings.emplace_back("--stop", stop);
  const VisionOptions& options = session.options;
  if (options.splits_pages()) settings.emplace_back("--per-page", true);
  if (!options.splits_pages() && options.page_selection_text)
    settings.emplace_back("--pages", Json::Array{*options.page_selection_text});
  if (shows_schema(request, is_prompt_text(text))) settings.emplace_back("--show-schema", Json::Object{});
  return BatchSettings(settings);
}

struct RunningItem {
  const PendingItem* pending;
  ItemSource source;
  RotationSearch rotations;
  std::shared_ptr<RequestHandle> handle;  // null once its row is written
};

BatchItems list_items(const VisionOptions& options) {
  BatchItems items(options.batch, options.shard, options.shard_count);
  if (options.splits_pages()) items.split_pages(options.page_selection);
  return items;
}

class Batch {
 public:
  explicit Batch(Session& session)
      : session_(session),
        options_(session.options),
        text_(options_.read_prompt()),
        settings_(collect_settings(session, text_)),
        inputs_(list_items(options_)),
        sheet_layout_({session.request.schema != nullptr,
                       session.request.schema ? session.request.schema->get_fields() : std::vector<std::string>(),
                       options_.rows_field}),
        progress_("reading", options_.run.quiet) {
    session.prepare_input({{vl::Message::Role::user, {text_}}});  // A text that is too long would fail every item.
    if (options_.writes_markdown_files()) {
      open_output(prepare_markdown_directory(*options_.output, options_.shard, options_.shard_count));
    } else if (options_.output && options_.output != "-") {
      open_output(*options_.output);
    }
    if (results_) {
      pending_ = results_->get_plan().pending;
      for (const ResultRow& row : results_->get_rows()) {
        if (!pending_.empty()) duplicates_.add_earlier_row(row);
        count_row(row);
      }
    } else {
      for (const BatchItem& item : inputs_.items) pending_.push_back({&item});
    }
  }

  ExitStatus run() {
    for (const std::string& line : inputs_.describe_skipped()) log_message("qwren-vl: " + line);
    const int parallel_count = session_.worker.configure_for_batch(session_.request, options_.parallel);
    run_items(parallel_count);
    if (results_) results_->finish();
    if (options_.writes_markdown_files()) {
      std::set<std::string> changed_paths;
      for (const PendingItem& pending : pending_) changed_paths.insert(resolve_paths(pending.item->files)[0]);
      write_markdown_files(*options_.output, inputs_.items, results_->get_rows(), changed_paths);
    }
    print_summary(parallel_count);
    const bool has_unreadable_directory =
        std::any_of(inputs_.skipped.begin(), inputs_.skipped.end(), [](const auto& entry) { return entry.is_error; });
    return failure_count_ > 0 || has_unreadable_directory ? exit_incomplete : exit_success;
  }

 private:
  void run_items(int parallel_count) {
    BatchReader reader(session_, text_);
    PrefetchQueue<PreparedItem> queue([&, index = size_t{0}]() mutable -> std::optional<PreparedItem> {
      if (index == pending_.size()) return std::nullopt;
      ++index;
      return reader.read_item(pending_[index - 1]);
    });
    size_t taken_count = 0;
    while (taken_count < pending_.size() || !running_.empty()) {
      const bool has_free_slot = taken_count < pending_.size() && static_cast<int>(running_.size()) < parallel_count;
      if (has_free_slot && (running_.empty() || queue.is_ready())) {
        submit_item(queue.take().value());
        ++taken_count;
        continue;
      }
      session_.runtime.step();
      write_finished_items();
    }
  }

  void open_output(const std::string& path) {
    if (OutputStream::is_stream(path)) {
      if (is_workbook_path(path) || options_.rows_field)
        throw_invalid_input(path, ": a workbook, or a sheet with --rows, must be a regular file");
      stream_.emplace(path);
      if (is_csv_path(path)) stream_->append(sheet_layout_.format_csv_header());
      return;
    }
    std::vector<std::optional<std::string>> inputs(options_.batch.begin(), options_.batch.end());
    inputs.insert(inputs.end(), {session_.model.file.get_path(), options_.schema_path, options_.expected_text_path,
                                 options_.input.prompt_file});
    check_outputs(inputs, {path, is_sheet_path(path) ? std::optional(get_jsonl_path(path)) : std::nullopt});
    results_.emplace(path, settings_, sheet_layout_.get_options(), inputs_);
  }

  void submit_item(PreparedItem item) {
    if (!item.input) return write_result(*item.pending, item.source, {{"error", repair_utf8(item.error)}}, item.error);
    earlier_answers_.add_source_to(item.input->generation);
    RotationSearch rotations(*item.input);
    running_.push_back(
        {item.pending, item.source, std::move(rotations), session_.worker.submit(std::move(*item.input))});
  }

  void write_finished_items() {
    for (auto item = running_.begin(); item != running_.end();) {
      if (item->handle->is_done()) retry_or_write(*item);
      item = item->handle ? std::next(item) : running_.erase(item);
    }
  }

  void retry_or_write(RunningItem& item) {
    const std::optional<Image> rotated = item.rotations.add_result(std::move(item.handle->get_text_result()));
    item.handle.reset();
    if (!rotated) return write_item(item);
    item.handle =
        session_.worker.submit(session_.prepare_input({{vl::Message::Role::user, {ImageView(*rotated), text_}}}));
  }

  void write_item(const RunningItem& item) {
    const TextResult& result = item.rotations.get_best_result();
    const auto& [finish_reason, error] = result.status;
    std::string message;
    if (finish_reason != FinishReason::stop) message = error ? error->what() : session_.describe_finish_reason(result);
    if (error || finish_reason == FinishReason::timeout)
      return write_result(*item.pending, item.source, {{"error", message}}, message);
    if (message.empty()) earlier_answers_.add_answer(result.model_text);
    Json::Object json = serialize_result(result);
    if (!message.empty()) json.emplace_back("incomplete", message);
    if (item.rotations.get_best_degrees() != 0) json.emplace_back("rotation", item.rotations.get_best_degrees());
    write_result(*item.pending, item.source, json, message);
  }

  void count_row(const ResultRow& row) {
    if (row.needs_review()) ++review_count_;
    if (row.is_duplicate()) ++duplicate_count_;
  }

  void write_result(const PendingItem& pending, const ItemSource& source, Json::Object result,
                    const std::string& error_message) {
    const Pages& pages = pending.item->files;
    result.emplace_back("settings", settings_.get_fingerprint());
    ResultRow row(*pending.item, result, source);
    duplicates_.check_new_row(row);
    count_row(row);
    if (results_) {
      results_->add_row(pending, std::move(row));
    } else {
      stream_line(row.get_line());
    }
    if (!error_message.empty()) {
      if (failure_count_ == 0)
        first_failure_ = starts_with(error_message, pages[0]) ? error_message : pages[0] + ": " + error_message;
      ++failure_count_;
    }
    ++written_count_;
    progress_.update(static_cast<double>(written_count_) / static_cast<double>(pending_.size()));
  }

  void stream_line(const std::string& line) {
    progress_.erase();
    if (!stream_) return print(line);
    if (!is_csv_path(*options_.output)) return stream_->append(line);
    stream_->append(sheet_layout_.format_csv_rows(SheetRecord(Json::parse(line), sheet_layout_.get_options())));
  }

  void print_summary(int parallel_count) const {
    if (!options_.run.quiet) {
      const size_t earlier_count = inputs_.items.size() - pending_.size();
      const size_t moved_count = results_ ? results_->get_plan().moved_count : 0;
      std::string line =
          concat(written_count_, " items in ", format_decimal(session_.since_start.get_elapsed_ms() / 1000, 1), " s, ",
                 parallel_count, " at a time");
      if (earlier_count > 0) line += concat("; ", earlier_count, " were done before");
      if (moved_count > 0) line += concat("; ", moved_count, " were renamed or moved");
      log_message(line);
    }
    const size_t missing_count = results_ ? results_->count_rows(ResultRow::FileState::missing) : 0;
    const size_t replaced_count = results_ ? results_->count_rows(ResultRow::FileState::replaced) : 0;
    if (missing_count + replaced_count > 0) {
      log_message(concat("qwren-vl: of the rows' files, ", missing_count, " missing and ", replaced_count,
                         " replaced; those rows are kept, with file_state"));
    }
    if (duplicate_count_ > 0) log_message(concat("qwren-vl: rows with duplicate_of: ", duplicate_count_));
    if (review_count_ > 0) log_message(concat("qwren-vl: rows with needs_review: ", review_count_));
    if (failure_count_ > 0) {
      log_message(concat("qwren-vl: ", failure_count_, " of ", written_count_,
                         " items failed or are incomplete, the first being ", first_failure_));
    }
  }

  Session& session_;
  const VisionOptions& options_;
  const std::string text_;
  const BatchSettings settings_;
  const BatchItems inputs_;
  const SheetLayout sheet_layout_;
  std::optional<BatchResults> results_;
  std::optional<OutputStream> stream_;  // With neither, lines go to standard output.
  std::vector<PendingItem> pending_;
  std::list<RunningItem> running_;
  ProgressBar progress_;
  DuplicateFinder duplicates_;
  EarlierAnswers earlier_answers_;
  size_t written_count_ = 0, failure_count_ = 0;
  size_t review_count_ = 0, duplicate_count_ = 0;  // with those of earlier runs
  std::string first_failure_;
};

}  // namespace

ExitStatus run_batch(Session& session) { return Batch(session).run(); }

}  // namespace qwren::tools
