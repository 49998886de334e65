#include "models/media/pdf_document.h"

#include <algorithm>
#include <cmath>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/media/converter.h"
#include "models/media/resize.h"

namespace qwren {
namespace {

constexpr const char* poppler_packages = "poppler-utils (Debian) or poppler (Homebrew)";

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// pdftoppm reports these and exits with 0, although a part of the page is missing. Its other messages are harmless.
void check_render_log(std::string_view log) {
  if (contains(log, "Missing language pack"))
    throw_invalid_input("its text needs fonts that are missing; install poppler-data");
  for (const char* part :
       {"No font in show", "flate stream", "LZW stream", "CCITTFax stream", "DCT stream", "JBIG2 stream", "JPX stream",
        "Corrupt JPEG", "Premature end of JPEG", "Bad image parameters", "Weird page contents", "is wrong type",
        "' is unknown", "Bogus memory allocation", "Out of memory"}) {
    const size_t offset = log.find(part);
    if (offset == std::string_view::npos) continue;
    const size_t line_start = log.rfind('\n', offset) + 1;
    throw_invalid_input("it is damaged, and cannot be drawn whole; pdftoppm says: ",
                        repair_utf8(log.substr(line_start, log.find('\n', offset) - line_start)));
  }
}

// A binary PPM as pdftoppm writes it, with no comment.
ImageView parse_ppm(const std::string& bytes) {
  constexpr size_t max_header_bytes = 32;
  TextReader header(bytes.substr(0, max_header_bytes));
  std::string signature;
  ImageSize size;
  header >> signature >> size.width >> size.height;
  const auto pixel_bytes = static_cast<size_t>(size.count_pixels()) * Image::channels;
  // A 1 x 1 image is what poppler draws when it cannot allocate the page.
  if (signature != "P6" || size.width < 2 || size.height < 2 || pixel_bytes >= bytes.size() ||
      bytes.size() - pixel_bytes > max_header_bytes)
    throw_invalid_input("pdftoppm did not draw it");
  const auto* end = reinterpret_cast<const uint8_t*>(bytes.data()) + bytes.size();
  return {end - pixel_bytes, size, static_cast<size_t>(size.width) * Image::channels, false};
}

class PdfDocument final : public Document {
 public:
  PdfDocument(const std::string& name, std::string_view bytes, ProcessMonitor monitor)
      : Document(name, true), file_(bytes), monitor_(std::move(monitor)) {
    const std::string info = read_info();
    read_page_sizes(info);
    if (contains(info, "\nForm:            XFA")) reject_dynamic_form();
  }

  // The content stream's order keeps both a column of text and a table's row together; the default splits rows.
  std::string read_text_layer(int page) const override {
    return run_poppler("pdftotext", {"-raw", "-nopgbrk", "-enc", "UTF-8", "-f", concat(page), "-l", concat(page),
                                     AnonymousFile::path_in_child, "-"})
        .output;
  }

 private:
  ProcessResult run_poppler(const char* program, const std::vector<std::string>& arguments) const {
    return run_converter({program, poppler_packages}, arguments, file_, monitor_);
  }

  std::string read_info() const {
    try {
      return '\n' + run_poppler("pdfinfo", {"-l", concat(INT32_MAX), AnonymousFile::path_in_child}).output;
    } catch (const Error& error) {
      if (contains(error.what(), "Incorrect password"))
        throw_invalid_input("the PDF needs a password; save a copy without one");
      throw;
    }
  }

  // "Page 1 size: 595 x 842 pts" gives the CropBox before "Page 1 rot: 90" is applied. The title and the other
  // metadata, which may hold any text, precede the last "Pages:".
  void read_page_sizes(const std::string& info) {
    constexpr double pixels_per_point = 200.0 / 72, max_side = 1e6;
    TextReader words(info.substr(std::min(info.rfind("\nPages:"), info.size())));
    std::string word;
    size_t page_count = 0;
    words >> word >> page_count;
    const auto to_pixels = [&](double points) {
      return static_cast<int>(std::clamp(std::round(points * pixels_per_point), 1.0, max_side));
    };
    for (std::string previous; words >> word; previous = word) {
      if (previous != std::to_string(page_sizes_.size() + (word == "size:" ? 1 : 0))) continue;
      double width = 0, height = 0;
      int rotation = 0;
      if (word == "size:") {
        words >> width >> word >> height;
        page_sizes_.push_back({to_pixels(width), to_pixels(height)});
      } else if (word == "rot:" && !page_sizes_.empty()) {
        words >> rotation;
        if (rotation % 180 != 0) std::swap(page_sizes_.back().width, page_sizes_.back().height);
      }
    }
    const bool has_empty_page =
        std::any_of(page_sizes_.begin(), page_sizes_.end(), [](ImageSize size) { return size.count_pixels() == 1; });
    if (page_count == 0 || page_sizes_.size() != page_count || has_empty_page)
      throw_invalid_input("the PDF has no pages, or its list of pages is damaged");
  }

  // A static XFA form also has ordinary pages. A dynamic one has only a notice that asks for Adobe's viewer.
  void reject_dynamic_form() const {
    const std::string text = run_poppler("pdftotext", {"-l", "1", AnonymousFile::path_in_child, "-"}).output;
    if (get_page_count() == 1 && contains(text, "Adobe Reader"))
      throw_invalid_input(
          "the PDF is a dynamic XFA form, which poppler cannot draw; print it to a new PDF in Adobe Reader");
  }

  // With -scale-to-x and -scale-to-y, poppler 22.12 cuts off a part of a rotated page. So both axes get the larger
  // scale.
  Image draw_page(int page, ImageSize size) const override {
    const ImageSize full_size = get_page_size(page);
    const double scale = std::max(1.0 * size.width / full_size.width, 1.0 * size.height / full_size.height);
    const auto long_side = std::lround(scale * std::max(full_size.width, full_size.height));
    const ProcessResult result =
        run_poppler("pdftoppm", {"-cropbox", "-f", concat(page), "-l", concat(page), "-scale-to", concat(long_side),
                                 AnonymousFile::path_in_child});
    check_render_log(result.log);
    return resize(parse_ppm(result.output), size);
  }

  AnonymousFile file_;
  ProcessMonitor monitor_;
};

}  // namespace

// Viewers accept up to 1,024 bytes before it.
bool has_pdf_signature(std::string_view header) {
  return contains(header.substr(0, Document::signature_bytes), "%PDF-");
}

std::shared_ptr<const Document> open_pdf(const std::string& name, std::string_view bytes,
                                         const ProcessMonitor& monitor) {
  return std::make_shared<PdfDocument>(name, bytes, monitor);
}

}  // namespace qwren
