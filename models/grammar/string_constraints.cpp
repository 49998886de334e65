#include "models/grammar/string_constraints.h"

#include <algorithm>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/grammar/formats.h"

namespace qwren::schema {
namespace {

Expression wrap_expression(Expression::Kind kind, Expression part) {
  Expression wrapper{kind};
  wrapper.parts.push_back(std::move(part));
  return wrapper;
}

Expression make_any_text_expression(CountRange length) {
  const Expression any_character{Expression::character, {}, {{0, max_code_point}}};
  return {Expression::repeat, {any_character}, {}, length.min_count, length.max_count};
}

// An empty character set matches nothing, so this choice is valid without further alternatives.
Expression make_empty_choice() { return wrap_expression(Expression::choice, {Expression::character}); }

Expression make_constants_expression(const Document& document, const std::vector<std::string>& constants) {
  Expression alternatives = make_empty_choice();
  for (const std::string& text : constants) {
    if (text[0] != '"') continue;
    document.consume_steps(16 * text.size());
    Expression literal{Expression::sequence};
    for (const char32_t character : decode_utf8(Json::parse(text).as_string()))
      literal.parts.push_back({Expression::character, {}, {{character, character}}});
    literal.parts.push_back({Expression::end});
    alternatives.parts.push_back(std::move(literal));
  }
  return alternatives;
}

// Matches at the start of each string that `schema` allows. Every constraint is a lookahead, so they intersect.
Expression make_string_expression(const Document& document, const Json& schema, int depth) {
  if (depth > Json::max_depth)
    throw_invalid_input("\"propertyNames\" has options nested deeper than ", Json::max_depth, " levels");
  document.consume_steps(256);
  const Schemas schemas = document.expand_schemas({&schema});
  const auto [patterns, length] = read_string_constraints(schemas);
  if ((get_allowed_types(schemas) & string_type) == 0 || length.min_count > length.max_count)
    return make_empty_choice();
  Expression conjunction = wrap_expression(Expression::sequence, {Expression::start});
  const auto add_constraint = [&](Expression constraint) {
    conjunction.parts.push_back(wrap_expression(Expression::lookahead, std::move(constraint)));
  };
  if (length.min_count > 0 || length.max_count != unbounded)
    add_constraint({Expression::sequence, {make_any_text_expression(length), {Expression::end}}});
  for (const std::string& pattern : patterns) {
    document.consume_steps(16 * pattern.size());
    add_constraint({Expression::sequence, {make_any_text_expression({}), parse_pattern(pattern)}});
  }
  if (const auto constants = get_allowed_constants(schemas))
    add_constraint(make_constants_expression(document, *constants));
  for (const char* name : {"anyOf", "oneOf"}) {
    for (const Json* options : collect_keywords(schemas, name)) {
      Expression alternatives = make_empty_choice();
      for (const Json& option : document.get_options(*options))
        alternatives.parts.push_back(make_string_expression(document, option, depth + 1));
      add_constraint(std::move(alternatives));
    }
  }
  return conjunction;
}

}  // namespace

// Beside a "pattern", "format" is only an annotation: Zod writes both, and the pattern then defines the format.
StringConstraints read_string_constraints(const Schemas& schemas) {
  StringConstraints constraints{{}, read_count_range(schemas, "minLength", "maxLength")};
  for (const Json* pattern : collect_keywords(schemas, "pattern")) constraints.patterns.insert(pattern->as_string());
  for (const Json* schema : schemas) {
    const Json* name = find_keyword(*schema, "format");
    if (name == nullptr || schema->find("pattern") != nullptr) continue;
    const StringFormat* format = find_format(name->as_string());
    if (format == nullptr) continue;
    constraints.patterns.insert(format->pattern);
    constraints.length.max_count = std::min(constraints.length.max_count, format->max_length);
  }
  return constraints;
}

std::vector<Expression> make_key_expressions(const Document& document, const Schemas& schemas) {
  std::vector<Expression> expressions;
  for (const Json* names : collect_keywords(schemas, "propertyNames")) {
    // Zod writes this for every record. It allows any key, which needs no automaton.
    const bool has_only_type = find_keyword(*names, "type") != nullptr && names->as_object().size() == 1;
    if (has_only_type && (get_allowed_types({names}) & string_type) != 0) continue;
    expressions.push_back(make_string_expression(document, *names, 0));
  }
  return expressions;
}

}  // namespace qwren::schema
