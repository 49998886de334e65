// The command-line spelling of a table of fields.
#pragma once

#include <map>

#include "models/runtime/fields.h"
#include "tools/flags.h"

namespace qwren::tools {

Flags::Flag make_flag(const FieldSpec& spec);
// The JSON value that a flag's argument stands for. Throws unless it has the field's type and lies in its range.
Json parse_flag_value(const FieldSpec& spec, const std::string& text);

// A field of JSON is given as a file, which the tool reads itself: the flag only sets the path that `paths` has for the
// field's name.
template <class Target>
void add_field_flags(Flags& flags, const FieldTable<Target>& table, Target& target,
                     const std::map<std::string_view, std::optional<std::string>*>& paths = {}) {
  for (const Field<Target>& field : table) {
    if (field.spec.flag.name == nullptr) continue;
    const auto assign = [&field, &target](const std::string& text) {
      field.assign(target, parse_flag_value(field.spec, text));
    };
    switch (field.spec.type) {
      case FieldType::json: flags.add_text(make_flag(field.spec), *paths.at(field.spec.name)); break;
      case FieldType::text_list: flags.add(make_flag(field.spec), assign); break;
      default: flags.add_single(make_flag(field.spec), assign);
    }
    if (field.spec.flag.negated_name == nullptr) continue;
    flags.add({0, field.spec.flag.negated_name, nullptr, "do not " + field.spec.help},
              [&field, &target](const std::string&) { field.assign(target, false); });
  }
}

}  // namespace qwren::tools
