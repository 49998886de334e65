#include "tools/vision/batch_row.h"

#include <algorithm>

namespace qwren::tools {

ResultRow::ResultRow(const BatchItem& item, const Json::Object& answer, const ItemSource& source) {
  const Pages repaired = repair_paths(item.files);
  Json::Object members{{"file", repaired[0]}};
  if (repaired.size() > 1) members.emplace_back("pages", Json::Array(repaired.begin(), repaired.end()));
  if (item.page > 0) members.emplace_back("page", item.page);
  members.insert(members.end(), answer.begin(), answer.end());
  members.emplace_back("source", source.to_json());
  assign_json(members);
}

void ResultRow::assign_json(const Json& result) {
  line_ = result.dump() + "\n";
  line_.shrink_to_fit();  // A batch keeps all its rows in memory.
  const Json* pages = result.find("pages");
  names_ = pages != nullptr ? parse_paths(*pages) : Pages{result["file"].as_string()};
  if (const Json* page = result.find("page")) page_ = static_cast<int>(page->as_integer(1, INT32_MAX));
  if (const Json* source = result.find("source")) source_ = ItemSource::parse_json(*source);
  if (result.find("incomplete") != nullptr) status_ = Status::incomplete;
  if (result.find("error") != nullptr) status_ = Status::error;
  const Json* reasons = result.find("needs_review");
  needs_review_ = reasons != nullptr && !reasons->as_string().empty();
  is_duplicate_ = result.find("duplicate_of") != nullptr;
  file_state_ = FileState::present;
  if (const Json* state = result.find("file_state"))
    file_state_ = state->as_string() == "missing" ? FileState::missing : FileState::replaced;
}

Json ResultRow::get_member(std::string_view key) const {
  const Json result = parse_line();
  const Json* member = result.find(key);
  return member != nullptr ? *member : Json();
}

void ResultRow::set_member(const std::string& key, const Json& value) {
  Json::Object members = parse_line().as_object();
  auto member = std::find_if(members.begin(), members.end(), [&](const auto& other) { return other.first == key; });
  if (member == members.end()) member = members.emplace(member, key, Json());
  member->second = value;
  if (value.is_null()) members.erase(member);
  assign_json(members);
}

bool ResultRow::has_same_answer(const ResultRow& other) const {
  const auto dump_answer = [](const ResultRow& row) {
    const Json result = row.parse_line();
    std::string answer;
    // With a schema, the parsed value is compared, since the text's whitespace is insignificant.
    for (const char* key : {result.find("value") != nullptr ? "value" : "text", "images"}) {
      if (const Json* value = result.find(key)) answer += value->dump();
    }
    return answer;
  };
  return dump_answer(*this) == dump_answer(other);
}

void ResultRow::set_names(const Pages& names) {
  const Pages repaired = repair_paths(names);
  set_member("file", repaired[0]);
  if (repaired.size() > 1) set_member("pages", Json::Array(repaired.begin(), repaired.end()));
}

void ResultRow::set_source(const ItemSource& source) {
  const Json json = source.to_json();
  if (!source_ || source_->to_json().dump() != json.dump()) set_member("source", json);
  set_file_state(FileState::present);
}

void ResultRow::set_file_state(FileState state) {
  if (state == file_state_) return;
  if (state == FileState::present) return set_member("file_state", Json());
  set_member("file_state", state == FileState::missing ? "missing" : "replaced");
}

}  // namespace qwren::tools
