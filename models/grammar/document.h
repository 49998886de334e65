// A parsed JSON Schema: validates its keywords and resolves its references.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "ggml/base/json.h"
#include "models/grammar/automaton.h"

namespace qwren::schema {

// A conjunction of schemas, in order of appearance and without duplicates.
using Schemas = std::vector<const Json*>;

// A bit mask. JSON Schema's "number" is integer_type | fractional_type.
using Types = unsigned;
enum Type : Types {
  null_type = 1,
  boolean_type = 2,
  integer_type = 4,
  fractional_type = 8,
  string_type = 16,
  array_type = 32,
  object_type = 64
};

// Returns null if the keyword is absent, or if the schema is `true` or `false`.
const Json* find_keyword(const Json& schema, std::string_view name);
// The keyword's value in each of the schemas that has it.
std::vector<const Json*> collect_keywords(const Schemas& schemas, std::string_view name);

Types parse_type_name(const std::string& name);
Types get_allowed_types(const Schemas& schemas);
// Returns the JSON texts that every "const" and "enum" allows, or nullopt if there is neither keyword.
std::optional<std::vector<std::string>> get_allowed_constants(const Schemas& schemas);

struct CountRange {
  int min_count = 0;
  int max_count = unbounded;
};
CountRange read_count_range(const Schemas& schemas, const char* min_keyword, const char* max_keyword);

class Document {
 public:
  // Throws, naming the keyword, if `root` uses one that cannot be enforced. `root` must outlive the document.
  explicit Document(const Json& root);

  // Returns `schemas` and all that they include through "$ref" and "allOf". With `includes_derived`, also what they
  // imply through "not", "if" and dependencies, which may be stricter than those keywords.
  Schemas expand_schemas(const Schemas& schemas, bool includes_derived = true) const;

  // Returns the options of an "anyOf" or "oneOf" list. Those of "oneOf" are restricted so that they are disjoint.
  const Json::Array& get_options(const Json& list) const;
  // Returns the schemas that apply to the member `name`.
  Schemas get_member_schemas(const Schemas& schemas, const std::string& name) const;

  // Throws once the step limit is exceeded. A subschema is compiled again for each path to it, which can be
  // exponential.
  void consume_steps(size_t step_count) const;
  std::function<void(size_t)> make_step_consumer() const {
    return [this](size_t step_count) { consume_steps(step_count); };
  }

 private:
  const Json& resolve_reference(const std::string& reference) const;
  void validate_keywords(const Json& schema, std::vector<const Json*>& subschemas);
  void validate_applicators(const Json& schema, int depth, std::vector<const Json*>& subschemas);
  bool have_disjoint_values(const Schemas& a, const Schemas& b) const;
  bool are_disjoint(const Schemas& parent, const Schemas& a, const Schemas& b) const;
  bool excludes_every_option(const Schemas& parent, const Schemas& schemas, const Schemas& other) const;
  Json make_reference(const Json& schema);
  const Json& store_schema(Json schema);
  const Json& get_negation(const Json& schema);
  Json::Array derive_constraints(const Json& schema);
  Json exclude_option(const Json& parent, const Json& option, const Json& other);
  void separate_options(const Json& schema, std::vector<const Json*>& subschemas);

  const Json& root_;
  std::map<const Json*, size_t> step_costs_;  // for each validated schema, the steps to read it once
  std::deque<Json> derived_schemas_;
  std::vector<const Json*> reference_targets_;    // of `make_reference`
  std::vector<const Json*> unseparated_schemas_;  // those with a "oneOf" that has not been checked
  std::map<const Json*, const Json*> negations_, derived_constraints_, separated_options_;
  mutable std::map<std::string, Automaton> key_patterns_;
  mutable size_t step_count_ = 0;
};

}  // namespace qwren::schema
