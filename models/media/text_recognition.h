// A scan's approximate text, from the optional program tesseract.
#pragma once

#include "models/media/document.h"

namespace qwren {

bool can_recognize_text();
// `monitor` is called before the page is rendered, and while the program runs.
std::string recognize_text(const DocumentPage& page, const ProcessMonitor& monitor);

}  // namespace qwren
