#include "models/runtime/page_drafts.h"

#include <atomic>
#include <future>

#include "ggml/base/error.h"
#include "models/media/text_recognition.h"

namespace qwren {
namespace {

template <class ReadText>
std::string read_optional_text(const ReadText& read_text) {
  constexpr size_t max_page_bytes = 64 << 10;
  try {
    return read_text().substr(0, max_page_bytes);
  } catch (const Error&) {
    return "";
  }
}

std::shared_ptr<const ExpectedText> index_page_text(std::string_view text) {
  return std::make_shared<ExpectedText>(text.substr(0, ExpectedText::max_bytes));
}

// A scan's text layer may hold only a page number or a scanner's stamp.
bool has_body_text(std::string_view text_layer) {
  constexpr size_t min_bytes = 64;
  return text_layer.size() >= min_bytes;
}

class BackgroundRecognition {
 public:
  explicit BackgroundRecognition(std::vector<DocumentPage> pages)
      : result_(std::async(std::launch::async, [this, pages = std::move(pages)] { return recognize_pages(pages); })) {}
  BackgroundRecognition(const BackgroundRecognition&) = delete;
  BackgroundRecognition& operator=(const BackgroundRecognition&) = delete;
  ~BackgroundRecognition() { is_cancelled_ = true; }

  std::shared_ptr<const ExpectedText> poll_text() const {
    const bool is_ready = result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return is_ready ? result_.get() : nullptr;
  }

 private:
  std::shared_ptr<const ExpectedText> recognize_pages(const std::vector<DocumentPage>& pages) const {
    const auto check_cancellation = [this](size_t /*output_bytes*/) {
      if (is_cancelled_) throw_runtime_error("the request has ended");
    };
    std::string text;
    for (const DocumentPage& page : pages)
      text += read_optional_text([&] { return recognize_text(page, check_cancellation); });
    return index_page_text(text);
  }

  std::atomic<bool> is_cancelled_{false};
  std::shared_future<std::shared_ptr<const ExpectedText>> result_;  // Last, since its destructor joins the thread.
};

}  // namespace

std::vector<ExpectedTextSource> create_page_sources(const std::vector<vl::Message>& messages,
                                                    bool should_recognize_scans) {
  std::string text;
  std::vector<DocumentPage> scans;
  for (const vl::Message& message : messages) {
    for (const vl::Message::Part& part : message.parts) {
      const auto* page = std::get_if<DocumentPage>(&part);
      if (page == nullptr || text.size() >= ExpectedText::max_bytes) continue;
      const std::string text_layer = read_optional_text([&] { return page->document->read_text_layer(page->number); });
      text += text_layer;
      if (!has_body_text(text_layer)) scans.push_back(*page);
    }
  }

  std::vector<ExpectedTextSource> sources;
  if (!text.empty()) sources.push_back(make_ready_source(index_page_text(text)));
  if (should_recognize_scans && !scans.empty() && can_recognize_text()) {
    const auto recognition = std::make_shared<BackgroundRecognition>(std::move(scans));
    sources.emplace_back([recognition] { return recognition->poll_text(); });
  }
  return sources;
}

}  // namespace qwren
