// One result as rows of cells.
//
// A cell has an ID that does not depend on the sheet's columns: the name of a result's member, such as "error"; "value"
// or "typed" and a JSON pointer, in which * is the row's array index; or "added/" and the header of a user's column.
// IDs are stored in `edits`, so they must not change.
#pragma once

#include <map>
#include <optional>

#include "ggml/base/json.h"
#include "tools/spreadsheet/table.h"

namespace qwren::tools {

using CellMap = std::map<std::string, Cell>;  // by ID

constexpr std::string_view added_id_prefix = "added/";

struct SheetOptions {
  bool has_schema = false;
  std::vector<std::string> fields{};        // Each is a column; if there is none, the whole value is one.
  std::optional<std::string> rows_field{};  // --rows
  bool is_workbook = false;
};

struct SheetRow {
  // The edit if there is one. A typed cell follows an edit of its text.
  Cell get_cell(const std::string& id) const;

  CellMap cells, edits;
};

struct SheetRecord {
  SheetRecord(const Json& result, const SheetOptions& options);

  bool has_edits() const;
  // A result's `edits`: an array with an object for each row, or null.
  Json serialize_edits() const;

  std::vector<SheetRow> rows;                         // at least one
  std::vector<std::optional<std::string>> item_keys;  // of rows_field's elements; nullopt for one that is no object
};

// The ID of the typed cell for the text cell `id`. Empty for any other cell.
std::string get_typed_id(const std::string& id);
// The JSON pointer of a member, relative to its object.
std::string format_member_pointer(const std::string& key);

}  // namespace qwren::tools
