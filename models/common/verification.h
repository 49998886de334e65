#pragma once

#include "ggml/weights_file.h"

namespace qwren {

// Throws if a tensor does not match its checksum. A large file that has passed is not read again until it changes.
void verify_once(const WeightsFile& file);

}  // namespace qwren
