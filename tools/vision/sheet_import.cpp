#include "tools/vision/sheet_import.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "tools/spreadsheet/cell_comparison.h"
#include "tools/spreadsheet/csv.h"

namespace qwren::tools {
namespace {

constexpr std::array<const char*, 3> key_ids{"file", "page", "item"};

const Cell& get_saved_cell(const CellRow& row, size_t index) {
  static const Cell blank;
  return index < row.size() ? row[index] : blank;
}

class SheetImporter {
 public:
  SheetImporter(const Table& table, const SheetLayout& layout, std::vector<SheetRecord>& records)
      : table_(table), layout_(layout), records_(records) {
    result_.omitted_parts = table.omitted_parts;
    ids_by_name_["file_state"] = "file_state";  // The sheet may be older.
    for (const SheetColumn& column : layout_.get_columns()) ids_by_name_[escape_formulas(column.name)] = column.id;
    for (const auto& entry : ids_by_name_) normalized_names_.emplace(normalize_header(entry.first), entry.first);
  }

  SheetImport import_edits() {
    find_header();
    match_columns();
    group_rows();
    for (const auto& [key, group] : groups_) {
      if (group.saved.size() != 1 || group.written.size() != 1) continue;
      for (const auto& [id, index] : column_indices_)
        locale_.add_evidence(group.written[0].row->get_cell(id), get_saved_cell(*group.saved[0], index));
    }
    for (auto& [key, group] : groups_) match_rows(group);
    if (table_.rows.size() > header_index_ + 1 && !has_known_key_)
      throw_invalid_input("none of its rows is in the results");
    report_issue(unmatched_rows_, "row(s) that match no single result");
    report_issue(ambiguous_cells_, "cell(s) that may have been edited or only reformatted");
    return std::move(result_);
  }

 private:
  struct WrittenRow {
    size_t record_index;
    SheetRow* row;
  };
  // The rows that share a key. There are several if a file was replaced, or a failed item was retried.
  struct Group {
    std::vector<WrittenRow> written;
    std::vector<const CellRow*> saved;
  };
  struct Issue {
    void add_instance(const std::string& location) {
      if (count == 0) first_location = location;
      ++count;
    }
    size_t count = 0;
    std::string first_location;
  };

  void report_issue(const Issue& issue, const char* description) {
    if (issue.count > 0)
      result_.omitted_parts.insert(concat(issue.count, " ", description, ", such as \"", issue.first_location, "\""));
  }

  const CellRow& get_header() const { return table_.rows[header_index_]; }

  // A title may contain "file" too, so the header is the row with the most known names.
  void find_header() {
    constexpr size_t max_title_row_count = 100;
    size_t max_name_count = 0;
    for (size_t index = 0; index < std::min(table_.rows.size(), max_title_row_count + 1); ++index) {
      const CellRow& row = table_.rows[index];
      if (!has_file_header(row)) continue;
      const size_t name_count = std::count_if(row.begin(), row.end(), [&](const Cell& cell) {
        return normalized_names_.count(normalize_header(escape_formulas(cell.text))) > 0;
      });
      if (name_count <= max_name_count) continue;
      max_name_count = name_count;
      header_index_ = index;
    }
    if (max_name_count == 0) throw_invalid_input("it has no column named file");
    if (header_index_ > 0) result_.omitted_parts.insert("rows above the header");
  }

  // From each header's text to its column's ID. An exact match has priority, so a user can add "Total" beside "total".
  std::map<std::string, std::string> match_headers() const {
    std::map<std::string, std::string> ids, unmatched_ids = ids_by_name_;
    for (const Cell& cell : get_header()) {
      if (const auto exact = unmatched_ids.extract(escape_formulas(cell.text))) ids[cell.text] = exact.mapped();
    }
    std::map<std::string, std::string> texts_by_name;
    for (const Cell& cell : get_header()) {
      if (ids.count(cell.text) > 0) continue;
      const auto [first, last] = normalized_names_.equal_range(normalize_header(escape_formulas(cell.text)));
      for (auto candidate = first; candidate != last; ++candidate) {
        const std::string& name = candidate->second;
        if (unmatched_ids.count(name) == 0) continue;
        if (ids.count(cell.text) > 0)
          throw_invalid_input("the header \"", cell.text, "\" matches several columns, but none exactly");
        if (texts_by_name.count(name) > 0)
          throw_invalid_input("the headers \"", texts_by_name[name], "\" and \"", cell.text,
                              "\" both match the column ", name);
        ids[cell.text] = unmatched_ids[name];
        texts_by_name[name] = cell.text;
      }
    }
    return ids;
  }

  void match_columns() {
    const std::map<std::string, std::string> ids_by_header = match_headers();
    std::vector<bool> has_values;
    for (size_t row_index = header_index_; row_index < table_.rows.size(); ++row_index) {
      const CellRow& row = table_.rows[row_index];
      has_values.resize(std::max(has_values.size(), row.size()));
      for (size_t index = 0; index < row.size(); ++index)
        has_values[index] = has_values[index] || !row[index].text.empty();
    }
    for (size_t index = 0; index < has_values.size(); ++index) {
      if (!has_values[index]) continue;
      const std::string& name = get_saved_cell(get_header(), index).text;
      const auto known = ids_by_header.find(name);
      const std::string id = known != ids_by_header.end() ? known->second : concat(added_id_prefix, trim_spaces(name));
      if (id == added_id_prefix) {
        result_.omitted_parts.insert("a column with no header");
      } else if (!column_indices_.emplace(id, index).second) {
        result_.omitted_parts.insert(concat("a second column \"", name, "\""));
      } else if (starts_with(id, added_id_prefix)) {
        result_.added_ids.push_back(id);
      }
    }
    if (column_indices_.count("file") == 0) throw_invalid_input("it has no column named file");
    for (const SheetColumn& column : layout_.get_columns()) {
      if (column_indices_.count(column.id) == 0) result_.missing_columns.push_back(column.name);
    }
  }

  const Cell& find_cell(const CellRow& row, const std::string& id) const {
    const auto column = column_indices_.find(id);
    return get_saved_cell(row, column != column_indices_.end() ? column->second : SIZE_MAX);
  }

  void group_rows() {
    const auto find_group = [&](const auto& get_text) -> Group& {
      std::string key;
      for (const char* id : key_ids) key += escape_formulas(get_text(id)) + '\0';
      return groups_[key];
    };
    for (size_t index = 0; index < records_.size(); ++index) {
      for (SheetRow& row : records_[index].rows)
        find_group([&](const char* id) { return row.get_cell(id).text; }).written.push_back({index, &row});
    }
    for (size_t index = header_index_ + 1; index < table_.rows.size(); ++index) {
      const CellRow& row = table_.rows[index];
      Group& group = find_group([&](const char* id) { return find_cell(row, id).text; });
      group.saved.push_back(&row);
      has_known_key_ |= !group.written.empty();
    }
  }

  CellMatch compare_cell(const SheetRow& written, const std::string& id, const Cell& saved) const {
    const Cell cell = written.get_cell(id);
    if (cell.text == saved.text) return CellMatch::equal;  // The usual case needs no typed cell.
    return locale_.compare_cells(cell, saved, written.get_cell(get_typed_id(id)));
  }

  // Counting stops at `limit`.
  size_t count_differences(const SheetRow& written, const CellRow& saved, size_t limit) const {
    // A sheet from before a successful retry has blank cells that are not edits.
    if (!find_cell(saved, "error").text.empty() && written.get_cell("error").text.empty()) return limit;
    size_t count = 0;
    for (auto column = column_indices_.begin(); column != column_indices_.end() && count < limit; ++column) {
      const Cell& cell = get_saved_cell(saved, column->second);
      if (compare_cell(written, column->first, cell) != CellMatch::equal) ++count;
    }
    return count;
  }

  // The index of the candidate that differs least from `saved`. Empty if there is a tie.
  std::optional<size_t> find_closest_row(const std::vector<WrittenRow>& candidates, const CellRow& saved) const {
    std::optional<size_t> closest;
    size_t min_count = column_indices_.size();
    for (size_t index = 0; index < candidates.size(); ++index) {
      const size_t count = count_differences(*candidates[index].row, saved, min_count + 1);
      if (count == min_count) closest.reset();
      if (count < min_count) closest = index;
      min_count = std::min(min_count, count);
    }
    return closest;
  }

  void match_rows(Group& group) {
    std::vector<const CellRow*> changed_rows;
    for (const CellRow* saved : group.saved) {
      const auto match = std::find_if(group.written.begin(), group.written.end(), [&](const WrittenRow& written) {
        return count_differences(*written.row, *saved, 1) == 0;
      });
      if (match == group.written.end()) {
        changed_rows.push_back(saved);
      } else {
        group.written.erase(match);
      }
    }
    std::map<std::optional<size_t>, std::vector<const CellRow*>> rows_by_match;
    for (const CellRow* saved : changed_rows) rows_by_match[find_closest_row(group.written, *saved)].push_back(saved);
    result_.missing_row_count += group.written.size() - std::min(group.written.size(), changed_rows.size());
    for (const auto& [match, rows] : rows_by_match) {
      if (match && rows.size() == 1) {
        import_row(group.written[*match], *rows[0]);
      } else {
        for (const CellRow* saved : rows) unmatched_rows_.add_instance(find_cell(*saved, "file").text);
      }
    }
  }

  void import_row(const WrittenRow& written, const CellRow& saved) {
    const SheetRow before = *written.row, original{before.cells, {}};
    for (const auto& [id, index] : column_indices_) {
      const Cell& cell = get_saved_cell(saved, index);
      const CellMatch match = compare_cell(before, id, cell);
      if (match == CellMatch::equal) continue;
      if (id == "file_state") {
        const bool is_state = cell.text.empty() || cell.text == "missing" || cell.text == "replaced";
        if (!is_state) result_.omitted_parts.insert("text in the column file_state");
        continue;
      }
      const bool is_original = compare_cell(original, id, cell) == CellMatch::equal;
      // The second case is a typed cell that contradicts its edited text.
      if (match == CellMatch::ambiguous || (is_original && before.edits.count(id) == 0)) {
        ambiguous_cells_.add_instance(find_cell(saved, "file").text + ": " + get_header()[index].text);
        continue;
      }
      written.row->edits.erase(id);
      if (!is_original) written.row->edits[id] = convert_edit(id, original.get_cell(id), cell);
      result_.changed_records.insert(written.record_index);
      ++result_.changed_cell_count;
    }
  }

  Cell convert_edit(const std::string& id, const Cell& original, const Cell& saved) {
    if (layout_.get_options().is_workbook) return saved;
    // Only this file's other dates show the order of a date such as 9/3/2024, so it is stored in ISO form.
    const bool needs_date_order = parse_dates(saved.text).size() == 2 && !parse_dates(original.text).empty();
    if (starts_with(id, "typed") || original.type == Cell::Type::number || needs_date_order) {
      Cell value = locale_.infer_value(saved);
      if (!value.text.empty()) return value;
    }
    if (escape_formulas(saved.text) != saved.text) result_.omitted_parts.insert("formulas");
    return {saved.text, Cell::Type::text};
  }

  const Table& table_;
  const SheetLayout& layout_;
  std::vector<SheetRecord>& records_;
  std::map<std::string, std::string> ids_by_name_;
  std::multimap<std::string, std::string> normalized_names_;  // to the keys of ids_by_name_
  size_t header_index_ = 0;
  std::map<std::string, size_t> column_indices_;  // from an ID to a column of the table
  std::map<std::string, Group> groups_;
  CellLocale locale_;
  Issue unmatched_rows_, ambiguous_cells_;
  bool has_known_key_ = false;
  SheetImport result_;
};

}  // namespace

SheetImport import_sheet(const Table& table, const SheetLayout& layout, std::vector<SheetRecord>& records) {
  return SheetImporter(table, layout, records).import_edits();
}

}  // namespace qwren::tools
