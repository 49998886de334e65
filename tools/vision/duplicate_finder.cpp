#include "tools/vision/duplicate_finder.h"

#include "ggml/base/error.h"
#include "models/extraction/transaction_key.h"

namespace qwren::tools {
namespace {

std::optional<std::pair<int64_t, int>> get_contents_key(const ResultRow& row) {
  if (!row.get_source() || !row.get_source()->hash) return std::nullopt;
  return std::pair{*row.get_source()->hash, row.get_page()};
}

}  // namespace

void DuplicateFinder::index_row(const ResultRow& row, const std::optional<std::string>& transaction_key) {
  const std::string& name = row.get_names()[0];
  if (const auto key = get_contents_key(row)) names_by_contents_.emplace(*key, name);
  if (transaction_key)
    names_by_transaction_.emplace(*transaction_key,
                                  row.get_page() > 0 ? concat(name, ", page ", row.get_page()) : name);
}

void DuplicateFinder::add_earlier_row(const ResultRow& row) {
  if (row.get_status() != ResultRow::Status::complete || row.is_duplicate()) return;
  index_row(row, extraction::make_transaction_key(row.parse_line()));
}

void DuplicateFinder::check_new_row(ResultRow& row) {
  if (row.get_status() != ResultRow::Status::complete) return;
  const Json line = row.parse_line();
  const auto contents_key = get_contents_key(row);
  if (contents_key && names_by_contents_.count(*contents_key) > 0) {
    row.set_member("duplicate_of", names_by_contents_.at(*contents_key));
    if (line.find("needs_review") != nullptr) row.set_member("needs_review", "");  // The earlier row has the reasons.
    return;
  }
  const auto transaction_key = extraction::make_transaction_key(line);
  if (transaction_key && names_by_transaction_.count(*transaction_key) > 0) {
    const std::string& reasons = line["needs_review"].as_string();
    row.set_member("needs_review", concat(reasons, reasons.empty() ? "" : "; ", "same shop, date and total as ",
                                          names_by_transaction_.at(*transaction_key)));
  }
  index_row(row, transaction_key);
}

}  // namespace qwren::tools
