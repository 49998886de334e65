#include "models/media/text_recognition.h"

#include <algorithm>
#include <cmath>

#include "ggml/base/error.h"
#include "models/media/converter.h"

namespace qwren {
namespace {

constexpr Converter tesseract{"tesseract", "tesseract-ocr (Debian) or tesseract (Homebrew)"};

// An A4 page at 200 pixels to the inch. More only takes longer.
ImageSize limit_recognition_size(ImageSize size) {
  constexpr double max_pixel_count = 4e6;
  const double scale = std::min(1.0, std::sqrt(max_pixel_count / static_cast<double>(size.count_pixels())));
  return {static_cast<int>(std::ceil(size.width * scale)), static_cast<int>(std::ceil(size.height * scale))};
}

}  // namespace

bool can_recognize_text() { return find_program(tesseract.program).has_value(); }

// tesseract reads input of an unknown format as a list of file names, so it gets our own PPM, never the user's bytes.
std::string recognize_text(const DocumentPage& page, const ProcessMonitor& monitor) {
  monitor(0);
  const Image image = page.render(limit_recognition_size(page.get_size()));
  std::string ppm = concat("P6\n", image.size.width, ' ', image.size.height, "\n255\n");
  ppm.append(image.rgb.begin(), image.rgb.end());
  return run_converter(tesseract, {"stdin", "stdout"}, AnonymousFile(ppm), monitor).output;
}

}  // namespace qwren
