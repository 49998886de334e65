// Compares each new result of a batch with the earlier ones, so that no document is counted twice unnoticed.
#pragma once

#include <map>

#include "tools/vision/batch_row.h"

namespace qwren::tools {

class DuplicateFinder {
 public:
  void add_earlier_row(const ResultRow& row);
  // Sets `duplicate_of` if an earlier row has the same bytes. Otherwise adds a reason to `needs_review` if one has the
  // same shop, date and total.
  void check_new_row(ResultRow& row);

 private:
  void index_row(const ResultRow& row, const std::optional<std::string>& transaction_key);

  std::map<std::pair<int64_t, int>, std::string> names_by_contents_;  // a hash and a page
  std::map<std::string, std::string> names_by_transaction_;
};

}  // namespace qwren::tools
