#include "models/runtime/page_drafts.h"

#include <thread>

#include "models/media/text_recognition.h"
#include "tests/support/catch.h"

namespace qwren {

TEST_CASE("tesseract provides a scan's expected text in the background, only for a transcription") {
  const std::vector<vl::Message> messages{
      {vl::Message::Role::user, {read_single_page(QWREN_TEST_DATA "/receipts/4.png")}}};
  CHECK(create_page_sources(messages, false).empty());
  if (!can_recognize_text()) {
    WARN("skipped: needs tesseract-ocr");
    return;
  }
  const std::vector<ExpectedTextSource> sources = create_page_sources(messages, true);
  REQUIRE(sources.size() == 1);
  while (!sources[0]()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(sources[0]()->find_words("Corner", false).size() == 1);
}

}  // namespace qwren
