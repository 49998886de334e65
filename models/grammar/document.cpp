#include "models/grammar/document.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/grammar/determinize.h"
#include "models/grammar/negation.h"

namespace qwren::schema {
namespace {

// The standard's other keywords are either enforced or annotations. Unknown keywords are annotations too.
constexpr std::string_view unsupported_keywords[] = {"contains", "$dynamicRef", "$recursiveRef", "unevaluatedItems",
                                                     "unevaluatedProperties"};

// Starts a reference in a derived schema. It is invalid UTF-8, so no parsed schema contains it.
constexpr char internal_reference_prefix = '\xFF';

// The standard ignores unknown keywords, so an example value, or a request's wrapper around a schema, would be accepted
// as a schema that allows anything.
void reject_non_schema(const Json& root) {
  static const std::set<std::string_view> defining_keywords{"type",  "properties", "$ref",  "enum",
                                                            "const", "allOf",      "anyOf", "oneOf"};
  static const std::set<std::string_view> other_keywords{"additionalItems",
                                                         "additionalProperties",
                                                         "contentEncoding",
                                                         "contentMediaType",
                                                         "contentSchema",
                                                         "default",
                                                         "dependencies",
                                                         "dependentRequired",
                                                         "dependentSchemas",
                                                         "definitions",
                                                         "deprecated",
                                                         "description",
                                                         "else",
                                                         "examples",
                                                         "exclusiveMaximum",
                                                         "exclusiveMinimum",
                                                         "format",
                                                         "id",
                                                         "if",
                                                         "items",
                                                         "maxContains",
                                                         "maxItems",
                                                         "maxLength",
                                                         "maxProperties",
                                                         "maximum",
                                                         "minContains",
                                                         "minItems",
                                                         "minLength",
                                                         "minProperties",
                                                         "minimum",
                                                         "multipleOf",
                                                         "not",
                                                         "pattern",
                                                         "patternProperties",
                                                         "prefixItems",
                                                         "propertyNames",
                                                         "readOnly",
                                                         "required",
                                                         "then",
                                                         "title",
                                                         "uniqueItems",
                                                         "writeOnly"};
  if (!root.is<Json::Object>()) return;
  if (std::any_of(defining_keywords.begin(), defining_keywords.end(),
                  [&](std::string_view name) { return root.find(name); }))
    return;
  for (const char* name : {"schema", "json_schema", "parameters", "input_schema"}) {
    const Json* wrapped = root.find(name);
    if (wrapped != nullptr && wrapped->is<Json::Object>())
      throw_invalid_input("this is a wrapper around a JSON Schema; give only the value of \"", name, '"');
  }
  for (const auto& member : root.as_object()) {
    const std::string& name = member.first;
    if (other_keywords.count(name) > 0 || name.rfind('$', 0) == 0 || name.rfind("x-", 0) == 0) continue;
    throw_invalid_input('"', name,
                        R"(" is not a JSON Schema keyword; list fields as {"type": "object", "properties": {")", name,
                        R"(": {"type": "string"}}})");
  }
}

// Decodes one reference token of a JSON Pointer in a URI fragment (RFC 6901).
std::string unescape_pointer_token(std::string_view token) {
  std::string name;
  for (size_t i = 0; i < token.size(); ++i) {
    unsigned byte = static_cast<unsigned char>(token[i]);
    if (byte == '%' && i + 2 < token.size()) {
      std::from_chars(&token[i + 1], &token[i + 1] + 2, byte, 16);
      i += 2;
    }
    name += static_cast<char>(byte);
  }
  for (size_t i = name.find('~'); i < name.size() - 1; i = name.find('~', i + 1))
    name.replace(i, 2, name[i + 1] == '1' ? "/" : "~");
  return name;
}

bool have_disjoint_constants(const Schemas& a, const Schemas& b) {
  const auto first_constants = get_allowed_constants(a), second_constants = get_allowed_constants(b);
  if (!first_constants || !second_constants) return false;
  const std::set<std::string_view> second_set(second_constants->begin(), second_constants->end());
  // Two objects with different texts can be equal, because member order is irrelevant.
  return std::none_of(first_constants->begin(), first_constants->end(), [&](const std::string& value) {
    return value.find('{') != std::string::npos || second_set.count(value) > 0;
  });
}

// Roughly one step for each byte that the compiler reads, excluding subschemas.
size_t estimate_step_count(const Json& schema) {
  size_t step_count = 16;
  for (const char* name : {"type", "const", "enum", "required", "pattern", "$ref", "format"}) {
    if (const Json* value = find_keyword(schema, name)) step_count += value->dump().size();
  }
  if (const Json* parts = find_keyword(schema, "allOf")) step_count += parts->as_array().size();
  for (const Json* members : {find_keyword(schema, "properties"), find_keyword(schema, "patternProperties")}) {
    if (members == nullptr) continue;
    for (const auto& member : members->as_object()) step_count += 1 + member.first.size();
  }
  return step_count;
}

// Whether the "$id" of `schema` changes what a reference inside it refers to.
bool changes_base_uri(const Json& schema) {
  return !starts_with(schema["$id"].as_string(), "#") && schema.dump().find("\"$ref\"") != std::string::npos;
}

void check_reference_depth(int depth) {
  if (depth > Json::max_depth)
    throw_invalid_input("\"$ref\" leads in a circle, or through a chain of over ", Json::max_depth, " schemas");
}

Json combine_schemas(const char* keyword, const Json& a, const Json& b) {
  return Json::Object{{keyword, Json::Array{a, b}}};
}

Json forbid_member(const std::string& name) { return Json::Object{{"properties", Json::Object{{name, false}}}}; }

}  // namespace

Types parse_type_name(const std::string& name) {
  const std::map<std::string_view, Types> types{{"null", null_type},       {"boolean", boolean_type},
                                                {"integer", integer_type}, {"number", integer_type | fractional_type},
                                                {"string", string_type},   {"array", array_type},
                                                {"object", object_type}};
  if (types.count(name) == 0) throw_invalid_input("\"type\" is \"", name, "\", which is not a JSON type");
  return types.at(name);
}

const Json* find_keyword(const Json& schema, std::string_view name) {
  return schema.is<bool>() ? nullptr : schema.find(name);
}

std::vector<const Json*> collect_keywords(const Schemas& schemas, std::string_view name) {
  std::vector<const Json*> values;
  for (const Json* schema : schemas) {
    if (const Json* value = find_keyword(*schema, name)) values.push_back(value);
  }
  return values;
}

Types get_allowed_types(const Schemas& schemas) {
  Types types = ~0U;
  for (const Json* schema : schemas) {
    if (schema->is<bool>() && !schema->as_boolean()) return 0;
  }
  for (const Json* names : collect_keywords(schemas, "type")) {
    Types named_types = 0;
    for (const Json& name : names->is<Json::Array>() ? names->as_array() : Json::Array{*names})
      named_types |= parse_type_name(name.as_string());
    types &= named_types;
  }
  return types;
}

std::optional<std::vector<std::string>> get_allowed_constants(const Schemas& schemas) {
  std::optional<std::vector<std::string>> constants;
  const auto intersect_with = [&](const Json::Array& values) {
    const std::set<std::string> previous =
        constants ? std::set(constants->begin(), constants->end()) : std::set<std::string>();
    std::vector<std::string> kept;
    for (const Json& value : values) {
      if (!constants || previous.count(value.dump()) > 0) kept.push_back(value.dump());
    }
    constants = kept;
  };
  for (const Json* value : collect_keywords(schemas, "const")) intersect_with({*value});
  for (const Json* values : collect_keywords(schemas, "enum")) intersect_with(values->as_array());
  return constants;
}

CountRange read_count_range(const Schemas& schemas, const char* min_keyword, const char* max_keyword) {
  const auto read = [](const Json* count) {
    return static_cast<int>(std::min<double>(count->as_number(0, INFINITY), unbounded));
  };
  CountRange counts;
  for (const Json* count : collect_keywords(schemas, min_keyword))
    counts.min_count = std::max(counts.min_count, read(count));
  for (const Json* count : collect_keywords(schemas, max_keyword))
    counts.max_count = std::min(counts.max_count, read(count));
  return counts;
}

Schemas Document::get_member_schemas(const Schemas& schemas, const std::string& name) const {
  Schemas found;
  for (const Json* schema : schemas) {
    const size_t previous_count = found.size();
    const Json* declared = find_keyword(*schema, "properties");
    if (const Json* member = declared != nullptr ? declared->find(name) : nullptr) found.push_back(member);
    if (const Json* patterns = find_keyword(*schema, "patternProperties")) {
      for (const auto& [pattern, member] : patterns->as_object()) {
        consume_steps(name.size() + pattern.size() + 1);
        if (key_patterns_.count(pattern) == 0)
          key_patterns_[pattern] = determinize_patterns({parse_pattern(pattern)}, {}, make_step_consumer());
        if (key_patterns_[pattern].accepts(name)) found.push_back(&member);
      }
    }
    const Json* additional = find_keyword(*schema, "additionalProperties");
    if (additional != nullptr && found.size() == previous_count) found.push_back(additional);
  }
  return found;
}

Document::Document(const Json& root) : root_(root) {
  // Comparing the options of a "oneOf" needs validated subschemas, and may derive more.
  for (std::vector<const Json*> pending{&root}; !pending.empty() || !unseparated_schemas_.empty();) {
    const bool should_validate = !pending.empty();
    std::vector<const Json*>& stack = should_validate ? pending : unseparated_schemas_;
    const Json& schema = *stack.back();
    stack.pop_back();
    if (should_validate) {
      validate_applicators(schema, 0, pending);
    } else {
      separate_options(schema, pending);
    }
  }
  reject_non_schema(root);
}

Json Document::make_reference(const Json& schema) {
  consume_steps(128);
  reference_targets_.push_back(&schema);
  return Json::Object{{"$ref", concat(internal_reference_prefix, reference_targets_.size() - 1)}};
}

const Json& Document::store_schema(Json schema) {
  consume_steps(4 * schema.dump().size());
  return derived_schemas_.emplace_back(std::move(schema));
}

// Older drafts ignore the siblings of "$ref", so only its target is negated.
const Json& Document::get_negation(const Json& schema) {
  const Json* target = &schema;
  for (int depth = 0; find_keyword(*target, "$ref") != nullptr; ++depth) {
    check_reference_depth(depth);
    target = &resolve_reference((*target)["$ref"].as_string());
  }
  const Json*& negation = negations_[target];
  if (negation == nullptr)
    negation = &store_schema(negate_schema(*target, [this](const Json& part) { return make_reference(part); }));
  return *negation;
}

// Rewrites "not", "if" and dependencies as schemas that the same value must satisfy.
Json::Array Document::derive_constraints(const Json& schema) {
  Json::Array constraints;
  if (const Json* operand = find_keyword(schema, "not")) constraints.push_back(make_reference(get_negation(*operand)));
  if (const Json* condition = find_keyword(schema, "if")) {
    const auto make_branch = [&](const Json& guard, const char* keyword) {
      const Json* body = schema.find(keyword);
      return combine_schemas("allOf", make_reference(guard), body != nullptr ? make_reference(*body) : Json(true));
    };
    if (schema.find("then") != nullptr || schema.find("else") != nullptr) {
      const Json then_branch = make_branch(*condition, "then");
      constraints.push_back(combine_schemas("anyOf", then_branch, make_branch(get_negation(*condition), "else")));
    }
  }
  for (const char* name : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    if (find_keyword(schema, name) == nullptr) continue;
    for (const auto& [key, dependency] : schema[name].as_object()) {
      const Json with_key =
          dependency.is<Json::Array>() ? Json(Json::Object{{"required", dependency}}) : make_reference(dependency);
      constraints.push_back(combine_schemas("anyOf", forbid_member(key), with_key));
    }
  }
  return constraints;
}

// Returns a schema that makes a value of `option` fail `other`. Omitting a key that only `other` requires is preferred,
// because a full negation multiplies the number of options.
Json Document::exclude_option(const Json& parent, const Json& option, const Json& other) {
  const Schemas own = expand_schemas({&option}), others = expand_schemas({&other});
  std::set<std::string_view> own_names;
  for (const Json* names : collect_keywords(expand_schemas({&parent, &option}), "required")) {
    for (const Json& name : names->as_array()) own_names.insert(name.as_string());
  }
  for (const Json* members : collect_keywords(own, "properties")) {
    for (const auto& member : members->as_object()) own_names.insert(member.first);
  }
  for (const Json* names : collect_keywords(others, "required")) {
    for (const Json& name : names->as_array()) {
      if (own_names.count(name.as_string()) > 0) continue;
      const Json object = combine_schemas("allOf", Json::Object{{"type", "object"}}, forbid_member(name.as_string()));
      const Types shared = get_allowed_types(own) & get_allowed_types(others);
      return combine_schemas("anyOf", object, make_other_types_schema(shared | object_type));
    }
  }
  return make_reference(get_negation(other));
}

void Document::separate_options(const Json& schema, std::vector<const Json*>& subschemas) {
  constexpr size_t max_option_count = 256;
  const Json::Array& options = schema["oneOf"].as_array();
  if (options.size() > max_option_count)
    throw_invalid_input("\"oneOf\" has over ", max_option_count, " options; use \"anyOf\" or \"enum\"");
  std::vector<Json::Array> conjunctions(options.size());
  const Schemas parent = expand_schemas({&schema});
  for (size_t a = 0; a < options.size(); ++a) {
    conjunctions[a].push_back(make_reference(options[a]));
    for (size_t b = 0; b < a; ++b) {
      // A derived constraint may omit valid values, so its options cannot prove disjointness.
      const Schemas first = expand_schemas({&options[a]}, false), second = expand_schemas({&options[b]}, false);
      if (are_disjoint(parent, first, second) || excludes_every_option(parent, first, second) ||
          excludes_every_option(parent, second, first))
        continue;
      conjunctions[a].push_back(exclude_option(schema, options[a], options[b]));
      conjunctions[b].push_back(exclude_option(schema, options[b], options[a]));
    }
  }
  if (std::all_of(conjunctions.begin(), conjunctions.end(), [](const Json::Array& parts) { return parts.size() == 1; }))
    return;
  Json::Array separated;
  for (Json::Array& parts : conjunctions) separated.emplace_back(Json::Object{{"allOf", std::move(parts)}});
  const Json& list = store_schema(std::move(separated));
  separated_options_[&schema["oneOf"]] = &list;
  for (const Json& option : list.as_array()) subschemas.push_back(&option);
}

const Json::Array& Document::get_options(const Json& list) const {
  const auto separated = separated_options_.find(&list);
  return (separated == separated_options_.end() ? list : *separated->second).as_array();
}

// Follows the keywords that apply to the same value, in which a cycle would not terminate. Appends the schemas of
// members and items to `subschemas`.
void Document::validate_applicators(const Json& schema, int depth, std::vector<const Json*>& subschemas) {
  if (step_costs_.count(&schema) > 0) return;
  check_reference_depth(depth);
  validate_keywords(schema, subschemas);
  if (const Json* reference = find_keyword(schema, "$ref"))
    validate_applicators(resolve_reference(reference->as_string()), depth + 1, subschemas);
  for (const char* name : {"allOf", "anyOf", "oneOf"}) {
    if (find_keyword(schema, name) == nullptr) continue;
    for (const Json& part : schema[name].as_array()) validate_applicators(part, depth + 1, subschemas);
  }
  if (Json::Array constraints = derive_constraints(schema); !constraints.empty()) {
    const Json& derived = store_schema(Json::Object{{"allOf", std::move(constraints)}});
    derived_constraints_[&schema] = &derived;
    validate_applicators(derived, depth + 1, subschemas);
  }
  if (find_keyword(schema, "oneOf") != nullptr) unseparated_schemas_.push_back(&schema);
  step_costs_[&schema] = estimate_step_count(schema);
}

void Document::validate_keywords(const Json& schema, std::vector<const Json*>& subschemas) {
  if (schema.is<bool>()) return;
  for (const auto& [name, value] : schema.as_object()) {
    if (std::count(std::begin(unsupported_keywords), std::end(unsupported_keywords), name) > 0 ||
        (name == "$id" && &schema != &root_ && changes_base_uri(schema))) {
      throw_invalid_input('"', name, "\" cannot be enforced; take it out of the schema, and check it afterwards");
    }
    if (name == "properties" || name == "patternProperties") {
      for (const auto& member : value.as_object()) subschemas.push_back(&member.second);
    } else if (name == "prefixItems" || (name == "items" && value.is<Json::Array>())) {
      for (const Json& item : value.as_array()) subschemas.push_back(&item);
    } else if (name == "items" || name == "additionalItems" || name == "additionalProperties" ||
               name == "propertyNames") {
      subschemas.push_back(&value);
    }
  }
}

const Json& Document::resolve_reference(const std::string& reference) const {
  if (reference[0] == internal_reference_prefix) return *reference_targets_.at(std::stoul(reference.substr(1)));
  if (reference != "#" && !starts_with(reference, "#/")) {
    throw_invalid_input("\"$ref\" is \"", reference,
                        "\", and only a path within the schema, such as #/$defs/Item, can be followed");
  }
  const Json* node = &root_;
  for (size_t slash = 1, end = 0; slash < reference.size(); slash = end) {
    end = reference.find('/', slash + 1);
    const std::string token = unescape_pointer_token(std::string_view(reference).substr(slash + 1, end - slash - 1));
    if (size_t index = SIZE_MAX; node->is<Json::Array>()) {
      std::from_chars(token.data(), token.data() + token.size(), index);
      node = index < node->as_array().size() ? &node->as_array()[index] : nullptr;
    } else {
      node = node->is<Json::Object>() ? node->find(token) : nullptr;
    }
    if (node == nullptr) throw_invalid_input("\"$ref\" is \"", reference, "\", and the schema has nothing there");
  }
  return *node;
}

void Document::consume_steps(size_t step_count) const {
  constexpr size_t max_step_count = 16'000'000;
  step_count_ += step_count;
  if (step_count_ > max_step_count)
    throw_invalid_input("the schema is too large: expanding its options and references takes over ", max_step_count,
                        " steps");
}

Schemas Document::expand_schemas(const Schemas& schemas, bool includes_derived) const {
  Schemas result;
  std::set<const Json*> visited;
  for (Schemas pending(schemas.rbegin(), schemas.rend()); !pending.empty();) {
    const Json* schema = pending.back();
    pending.pop_back();
    if (!visited.insert(schema).second) continue;
    result.push_back(schema);
    consume_steps(step_costs_.at(schema));
    const auto derived = derived_constraints_.find(schema);
    if (includes_derived && derived != derived_constraints_.end()) pending.push_back(derived->second);
    if (const Json* parts = find_keyword(*schema, "allOf")) {
      for (auto part = parts->as_array().rbegin(); part != parts->as_array().rend(); ++part) pending.push_back(&*part);
    }
    if (const Json* reference = find_keyword(*schema, "$ref"))
      pending.push_back(&resolve_reference(reference->as_string()));
  }
  return result;
}

// Whether types, constants or patterns prove that no value satisfies both `a` and `b`.
bool Document::have_disjoint_values(const Schemas& a, const Schemas& b) const {
  const Types shared = get_allowed_types(a) & get_allowed_types(b);
  if (shared == 0 || have_disjoint_constants(a, b)) return true;
  const std::vector<const Json*> first_patterns = collect_keywords(a, "pattern");
  const std::vector<const Json*> second_patterns = collect_keywords(b, "pattern");
  if (shared != string_type || first_patterns.empty() || second_patterns.empty()) return false;
  const std::string &first = first_patterns[0]->as_string(), &second = second_patterns[0]->as_string();
  if (first == second) return false;
  return determinize_patterns({parse_pattern(first), parse_pattern(second)}, {}, make_step_consumer()).is_empty();
}

// Whether no value of `parent` satisfies both `a` and `b`, because they or their schemas of a required member are
// disjoint.
bool Document::are_disjoint(const Schemas& parent, const Schemas& a, const Schemas& b) const {
  if (have_disjoint_values(a, b)) return true;
  consume_steps(parent.size());
  if ((get_allowed_types(parent) & get_allowed_types(a) & get_allowed_types(b)) != object_type) return false;
  const auto is_discriminator = [&](const Json& name) {
    consume_steps(a.size() + b.size());
    return have_disjoint_values(expand_schemas(get_member_schemas(a, name.as_string())),
                                expand_schemas(get_member_schemas(b, name.as_string())));
  };
  for (const Schemas* schemas : {&a, &b, &parent}) {
    for (const Json* names : collect_keywords(*schemas, "required")) {
      if (std::any_of(names->as_array().begin(), names->as_array().end(), is_discriminator)) return true;
    }
  }
  return false;
}

// Whether `other` has an "anyOf" or "oneOf" whose options are all disjoint from `schemas`. That avoids its negation,
// which is the product of its options' negations.
bool Document::excludes_every_option(const Schemas& parent, const Schemas& schemas, const Schemas& other) const {
  const auto is_excluded = [&](const Json& option) {
    Schemas with_option = other;
    with_option.push_back(&option);
    // Expanding `schemas` again counts the steps to read it.
    return are_disjoint(parent, expand_schemas(schemas), expand_schemas(with_option));
  };
  for (const char* name : {"anyOf", "oneOf"}) {
    for (const Json* options : collect_keywords(other, name)) {
      if (std::all_of(options->as_array().begin(), options->as_array().end(), is_excluded)) return true;
    }
  }
  return false;
}

}  // namespace qwren::schema
