// A file that a model can see, as a source of pages. An ordinary image has one.
#pragma once

#include <memory>

#include "ggml/base/os/process.h"
#include "models/media/image.h"

namespace qwren {

class Document {
 public:
  static constexpr size_t signature_bytes = 1024;
  static constexpr const char* format_names = "JPEG, PNG, BMP, PDF, HEIC, AVIF, WebP, TIFF or GIF";

  // Whether a file that starts with `header` is of a supported format, and whether that format has pages.
  static bool has_signature(std::string_view header);
  static bool has_paged_signature(std::string_view header);
  // The format is detected from `bytes`. Errors, here and in `render_page`, begin with `name`. `monitor` is called
  // while a converter runs, now and for each page, with the size of any output that the document will keep.
  static std::shared_ptr<const Document> open(const std::string& name, std::string bytes,
                                              const ProcessMonitor& monitor = {});
  static std::shared_ptr<const Document> read(const std::string& path);

  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  virtual ~Document() = default;

  const std::string& get_name() const { return name_; }
  // True for PDF and TIFF, even with one page.
  bool is_paged() const { return is_paged_; }
  int get_page_count() const { return static_cast<int>(page_sizes_.size()); }
  // Upright, with square pixels. A PDF has 200 to the inch. Pages are numbered from 1.
  ImageSize get_page_size(int page) const { return page_sizes_.at(page - 1); }
  std::string describe_page(int page) const;
  // Transparency is laid over white.
  Image render_page(int page, ImageSize size) const;
  // Empty unless the format stores text beside its pixels. It may be invalid UTF-8.
  virtual std::string read_text_layer(int /*page*/) const { return ""; }

 protected:
  Document(std::string name, bool is_paged) : name_(std::move(name)), is_paged_(is_paged) {}

  std::vector<ImageSize> page_sizes_;

 private:
  virtual Image draw_page(int page, ImageSize size) const = 0;

  std::string name_;
  bool is_paged_;
};

struct DocumentPage {
  ImageSize get_size() const { return document->get_page_size(number); }
  Image render(ImageSize size) const { return document->render_page(number, size); }

  std::shared_ptr<const Document> document;
  int number;
};

// Throws if the file has several pages.
DocumentPage read_single_page(const std::string& path);

// Page numbers such as "1-3,7,9-". By default, all pages.
class PageSelection {
 public:
  PageSelection() = default;
  explicit PageSelection(const std::string& text);

  // In the order given, each once. Throws if a paged document lacks one; any other has its one page selected.
  std::vector<DocumentPage> select_pages(const std::shared_ptr<const Document>& document) const;
  int get_first_number() const { return ranges_[0].first; }

 private:
  static constexpr int last_page = INT32_MAX;

  std::vector<std::pair<int, int>> ranges_{{1, last_page}};  // inclusive
};

}  // namespace qwren
