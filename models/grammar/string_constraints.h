// Reads the keywords that constrain a string, for string values and for "propertyNames".
#pragma once

#include <set>

#include "models/grammar/document.h"
#include "models/grammar/pattern.h"

namespace qwren::schema {

struct StringConstraints {
  std::set<std::string> patterns;  // from "pattern" and "format"
  CountRange length;
};

StringConstraints read_string_constraints(const Schemas& schemas);

// Returns one expression for each "propertyNames" in `schemas`. A key must match all of them.
std::vector<Expression> make_key_expressions(const Document& document, const Schemas& schemas);

}  // namespace qwren::schema
