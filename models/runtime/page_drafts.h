// Expected texts that a request's own pages provide (Hierarchical Speculative Decoding, arXiv 2602.12957). They affect
// speed alone, so a page whose text cannot be obtained is left without.
#pragma once

#include "models/engine/text/drafts/expected_text.h"
#include "models/vl/prompt.h"

namespace qwren {

// One source for the text layers of the pages in `messages`. With `should_recognize_scans`, another for the pages that
// have none, which runs tesseract in the background until the source's last copy is destroyed.
std::vector<ExpectedTextSource> create_page_sources(const std::vector<vl::Message>& messages,
                                                    bool should_recognize_scans);

}  // namespace qwren
