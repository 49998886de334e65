#include "models/grammar/schema.h"

#include <algorithm>
#include <cfloat>
#include <deque>
#include <set>
#include <tuple>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/grammar/characters.h"
#include "models/grammar/determinize.h"
#include "models/grammar/document.h"
#include "models/grammar/multiples.h"
#include "models/grammar/numbers.h"
#include "models/grammar/pattern.h"
#include "models/grammar/string_constraints.h"
#include "models/grammar/uniqueness.h"

namespace qwren::schema {
namespace {

struct Member {
  std::string name;
  bool required;
};

std::vector<Member> collect_members(const Schemas& schemas) {
  std::vector<Member> members;
  std::map<std::string, size_t> member_indices;
  const auto get_member = [&](const std::string& name) -> Member& {
    const bool is_new = member_indices.try_emplace(name, members.size()).second;
    if (is_new) members.push_back({name, false});
    return members[member_indices[name]];
  };
  for (const Json* declared : collect_keywords(schemas, "properties")) {
    for (const auto& entry : declared->as_object()) get_member(entry.first);
  }
  for (const Json* names : collect_keywords(schemas, "required")) {
    for (const Json& name : names->as_array()) get_member(name.as_string()).required = true;
  }
  return members;
}

// Older drafts write a tuple as an array in "items", and call the rest "additionalItems".
const Json* find_tuple(const Json& schema) {
  const Json* items = find_keyword(schema, "items");
  return items != nullptr && items->is<Json::Array>() ? items : find_keyword(schema, "prefixItems");
}

Schemas get_item_schemas(const Schemas& schemas, size_t index) {
  Schemas found;
  for (const Json* schema : schemas) {
    const Json* tuple = find_tuple(*schema);
    const Json* item = find_keyword(*schema, "items");
    if (tuple != nullptr && tuple == item) item = find_keyword(*schema, "additionalItems");
    if (tuple != nullptr && index < tuple->as_array().size()) item = &tuple->as_array()[index];
    if (item != nullptr) found.push_back(item);
  }
  return found;
}

using PatternSet = std::set<std::string>;

// Returns the schemas of an undeclared member whose key matches exactly `matched_patterns`.
Schemas get_undeclared_member_schemas(const Schemas& schemas, const PatternSet& matched_patterns) {
  Schemas found;
  for (const Json* schema : schemas) {
    const size_t previous_count = found.size();
    if (const Json* patterns = find_keyword(*schema, "patternProperties")) {
      for (const std::string& pattern : matched_patterns) {
        if (const Json* member = patterns->find(pattern)) found.push_back(member);
      }
    }
    const Json* additional = find_keyword(*schema, "additionalProperties");
    if (additional != nullptr && found.size() == previous_count) found.push_back(additional);
  }
  return found;
}

// Returns the nonempty subsets of `patterns` that one key may match. Each needs an automaton, so only a few patterns
// are combined.
std::vector<PatternSet> list_pattern_subsets(const PatternSet& patterns) {
  constexpr size_t max_combined_count = 4;
  std::vector<PatternSet> subsets;
  for (const std::string& pattern : patterns) {
    const size_t previous_count = patterns.size() <= max_combined_count ? subsets.size() : 0;
    for (size_t i = 0; i < previous_count; ++i) {
      subsets.push_back(PatternSet(subsets[i]));
      subsets.back().insert(pattern);
    }
    subsets.push_back(PatternSet{pattern});
  }
  return subsets;
}

[[noreturn]] void throw_unsupported_unique_items() {
  throw_invalid_input("\"uniqueItems\" can be enforced only if the items are strings, or an \"enum\" of scalars");
}

class Compiler {
 public:
  Compiler(const Document& document, Grammar& grammar) : document_(document), grammar_(grammar) {
    grammar.any_character = add_any_character_rule(grammar);
  }

  // A value's rule is created empty and filled later, so that a schema can be recursive.
  RuleId compile(const Json& root) {
    const RuleId root_rule = grammar_.add_sequence({whitespace_, get_value_rule({&root})});
    for (; !pending_.empty(); pending_.pop_front()) fill_value_rule(pending_.front()->first, pending_.front()->second);
    // Array and object constants may contain other constants, so they are added second.
    for (const bool is_container : {false, true}) {
      grammar_.mark_productive_rules();
      add_constants(is_container);
    }
    grammar_.mark_productive_rules();
    return root_rule;
  }

 private:
  // A conjunction of schemas, and those of its "anyOf" and "oneOf" lists from which an option has been chosen.
  using RuleKey = std::pair<Schemas, std::set<const Json*>>;
  using Rules = std::map<RuleKey, RuleId>;

  struct Constants {
    RuleId rule, type_rule;
    std::vector<std::string> values;
  };

  // A string that the decoder keeps distinct from the others in its array or object.
  struct UniqueString {
    RuleId rule = -1;
    bool is_bounded = false;  // whether a duplicate may be impossible to extend
  };
  using StringKey = std::tuple<PatternSet, int, int>;  // with the minimum and maximum length

  RuleId get_value_rule(const Schemas& schemas, std::set<const Json*> resolved_choices = {}) {
    document_.consume_steps(1 + resolved_choices.size());
    const auto [entry, is_new] = rules_.try_emplace({document_.expand_schemas(schemas), std::move(resolved_choices)});
    if (is_new) {
      entry->second = grammar_.add_choice();
      pending_.push_back(entry);
    }
    return entry->second;
  }

  void fill_value_rule(const RuleKey& key, RuleId rule) {
    const Schemas& schemas = key.first;
    if (get_allowed_types(schemas) == 0) return;
    for (const char* name : {"anyOf", "oneOf"}) {
      for (const Json* options : collect_keywords(schemas, name)) {
        std::set<const Json*> resolved_choices = key.second;
        if (!resolved_choices.insert(options).second) continue;
        for (const Json& option : document_.get_options(*options)) {
          Schemas with_option = schemas;
          with_option.push_back(&option);
          grammar_.add_alternative(rule, get_value_rule(with_option, resolved_choices));
        }
        return;
      }
    }
    const RuleId type_rule = compile_types(schemas);
    if (auto values = get_allowed_constants(schemas))
      return constants_.push_back({rule, type_rule, std::move(*values)});
    grammar_.add_alternative(rule, type_rule);
  }

  // Adds each constant that its schema's other keywords allow.
  void add_constants(bool is_container) {
    Matcher matcher(grammar_, empty_);
    std::vector<std::pair<RuleId, const std::string*>> allowed;
    for (const Constants& list : constants_) {
      const Matcher::State start = matcher.get_start_state(list.type_rule);
      for (const std::string& text : list.values) {
        if (is_container != (text[0] == '[' || text[0] == '{') || !matches_value(matcher, start, text)) continue;
        allowed.emplace_back(list.rule, &text);
      }
    }
    for (const auto& [rule, text] : allowed) grammar_.add_alternative(rule, compile_constant(Json::parse(*text)));
  }

  RuleId compile_types(const Schemas& schemas) {
    const Types types = get_allowed_types(schemas);
    std::vector<RuleId> options;
    if ((types & null_type) != 0) options.push_back(grammar_.add_literal("null"));
    if ((types & boolean_type) != 0)
      options.insert(options.end(), {grammar_.add_literal("true"), grammar_.add_literal("false")});
    if ((types & integer_type) != 0) options.push_back(compile_number(schemas, (types & fractional_type) == 0));
    if ((types & string_type) != 0) options.push_back(compile_string(schemas));
    if ((types & array_type) != 0) options.push_back(compile_array(schemas));
    if ((types & object_type) != 0) options.push_back(compile_object(schemas));
    return grammar_.add_choice(options);
  }

  RuleId compile_number(const Schemas& schemas, bool is_integer) {
    NumberRange range(is_integer);
    std::string key = is_integer ? "integer" : "number";
    for (const std::string_view name : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
      for (const Json* schema : schemas) {
        const Json* bound = find_keyword(*schema, name);
        if (bound == nullptr || (name[0] == 'e' && bound->is<bool>())) continue;
        // Draft 4 makes a bound exclusive with a flag beside it.
        const Json* flag = schema->find(ends_with(name, "inimum") ? "exclusiveMinimum" : "exclusiveMaximum");
        const bool exclusive = name[0] == 'e' || (flag != nullptr && flag->is<bool>() && flag->as_boolean());
        if (ends_with(name, "inimum")) {
          range.set_minimum(*bound, exclusive);
        } else {
          range.set_maximum(*bound, exclusive);
        }
        key += concat(exclusive, name, bound->dump());
      }
    }
    const std::vector<const Json*> divisors = collect_keywords(schemas, "multipleOf");
    for (const Json* divisor : divisors) key += concat('*', divisor->dump());
    const auto [entry, is_new] = number_rules_.try_emplace(key);
    if (is_new) {
      entry->second = divisors.empty() ? range.add_rule(grammar_)
                                       : add_multiple_rule(grammar_, range, divisors, document_.make_step_consumer());
    }
    return entry->second;
  }

  RuleId compile_string(const Schemas& schemas) {
    const StringConstraints constraints = read_string_constraints(schemas);
    const auto [entry, is_new] =
        string_rules_.try_emplace({constraints.patterns, constraints.length.min_count, constraints.length.max_count});
    if (is_new) entry->second = grammar_.add_sequence({quote_, compile_string_contents(constraints), quote_});
    return entry->second;
  }

  RuleId compile_string_contents(const StringConstraints& constraints) {
    const auto& [patterns, length] = constraints;
    if (patterns.empty()) return grammar_.add_repeat(grammar_.any_character, length.min_count, length.max_count);
    // Plain rules count repetitions lazily, where an automaton needs a state for each.
    if (patterns.size() == 1 && length.min_count == 0 && length.max_count == unbounded) {
      if (const std::optional<RuleId> rule = add_pattern_rule(grammar_, parse_counted_pattern(*patterns.begin())))
        return *rule;
    }
    return determinize_string(constraints).add_rule(grammar_, character_rules_, length.max_count);
  }

  Expression parse_counted_pattern(const std::string& pattern) {
    document_.consume_steps(16 * pattern.size());
    return parse_pattern(pattern);
  }

  // The result enforces all of `constraints` except the maximum length.
  Automaton determinize_string(const StringConstraints& constraints) {
    std::vector<Expression> expressions;
    for (const std::string& pattern : constraints.patterns) expressions.push_back(parse_counted_pattern(pattern));
    const size_t min_length = std::min<size_t>(constraints.length.min_count, Automaton::max_state_count);
    if (min_length > 0) expressions.push_back(parse_pattern(concat("^[^]{", min_length, '}')));
    return determinize_patterns(expressions, {}, document_.make_step_consumer());
  }

  // An automaton spells each bounded string in one way, which `can_avoid_duplicate` relies on.
  UniqueString compile_unique_string(const Schemas& schemas) {
    const StringConstraints constraints = read_string_constraints(schemas);
    const auto [min_length, max_length] = constraints.length;
    const auto [entry, is_new] = unique_strings_.try_emplace({constraints.patterns, min_length, max_length});
    if (!is_new) return entry->second;
    if (grammar_.unique_item_end < 0) grammar_.unique_item_end = grammar_.add_byte_set("\"");
    UniqueString& result = entry->second;
    RuleId contents = -1;
    if (constraints.patterns.empty() && max_length == unbounded) {
      contents = compile_string_contents(constraints);
    } else {
      const Automaton automaton = determinize_string(constraints);
      contents = automaton.add_rule(grammar_, character_rules_, max_length);
      result.is_bounded = max_length != unbounded || !automaton.is_extensible();
    }
    result.rule = grammar_.add_sequence({quote_, contents, grammar_.unique_item_end});
    return result;
  }

  // Each constant is an element of its own, so the grammar excludes a duplicate.
  RuleId compile_unique_constants(const Schemas& item, const std::vector<std::string>& values, CountRange count) {
    const RuleId type_rule = compile_types(item);
    std::set<std::string> distinct;
    std::vector<RuleId> elements;
    for (const std::string& text : values) {
      if (text[0] == '[' || text[0] == '{') throw_unsupported_unique_items();
      const Json value = Json::parse(text);
      const bool is_number = value.is<int64_t>() || value.is<double>();
      // Adding zero turns -0 into 0.
      if (!distinct.insert(is_number ? Json(value.as_number(-DBL_MAX, DBL_MAX) + 0.0).dump() : text).second) continue;
      constants_.push_back({grammar_.add_choice(), type_rule, {text}});
      elements.push_back(grammar_.add_sequence({constants_.back().rule, whitespace_}));
    }
    return add_delimited("[", grammar_.add_unordered(elements, comma_, 0, count.min_count, count.max_count), "]");
  }

  // Bounded strings can run out, so the array or object must then be allowed to end. `needed_count` is the number of
  // them that `min_keyword` may require.
  void register_unique_string(UniqueString string, int needed_count, const char* min_keyword) {
    if (!string.is_bounded) return;
    if (needed_count > 1) {
      throw_invalid_input('"', min_keyword, "\" cannot be enforced: it requires ", needed_count,
                          " distinct strings of limited length, and the maximum is 1");
    }
    grammar_.has_bounded_unique_strings = true;
  }

  RuleId compile_unique_array(const Schemas& schemas, CountRange count) {
    const Schemas item = document_.expand_schemas(get_item_schemas(schemas, 0));
    if (std::any_of(schemas.begin(), schemas.end(), [](const Json* schema) { return find_tuple(*schema); }) ||
        !collect_keywords(item, "anyOf").empty() || !collect_keywords(item, "oneOf").empty())
      throw_unsupported_unique_items();
    if (const auto values = get_allowed_constants(item)) return compile_unique_constants(item, *values, count);
    if (get_allowed_types(item) != string_type) throw_unsupported_unique_items();
    const UniqueString string = compile_unique_string(item);
    register_unique_string(string, count.min_count, "minItems");
    return add_delimited("[", add_list(grammar_.add_sequence({string.rule, whitespace_}), count), "]");
  }

  RuleId compile_array(const Schemas& schemas) {
    const CountRange count = read_count_range(schemas, "minItems", "maxItems");
    if (count.min_count > count.max_count) return grammar_.add_choice();
    for (const Json* flag : collect_keywords(schemas, "uniqueItems")) {
      if (flag->as_boolean() && count.max_count > 1) return compile_unique_array(schemas, count);
    }
    int prefix_count = 1;  // The first item has no comma, and each of a tuple's has its own schema.
    for (const Json* schema : schemas) {
      if (const Json* tuple = find_tuple(*schema))
        prefix_count = std::max(prefix_count, static_cast<int>(tuple->as_array().size()));
    }
    prefix_count = std::min(prefix_count, count.max_count);
    document_.consume_steps(prefix_count * schemas.size());
    const auto add_item = [&](int index) {
      return grammar_.add_sequence(
          {index > 0 ? comma_ : empty_, get_value_rule(get_item_schemas(schemas, index)), whitespace_});
    };
    RuleId rest = grammar_.add_repeat(add_item(prefix_count), std::max(0, count.min_count - prefix_count),
                                      count.max_count == unbounded ? unbounded : count.max_count - prefix_count);
    for (int index = prefix_count; index-- > 0;) {
      rest = grammar_.add_sequence({add_item(index), rest});
      if (index >= count.min_count) rest = grammar_.add_optional(rest);
    }
    return add_delimited("[", rest, "]");
  }

  // The standard allows any key by default, but an extraction must return only the fields that it lists.
  bool allows_arbitrary_keys(const Schemas& schemas) const {
    if (!collect_keywords(schemas, "additionalProperties").empty()) return true;
    for (const Json* declared : collect_keywords(schemas, "properties")) {
      for (const auto& entry : declared->as_object()) {
        if (get_allowed_types(document_.get_member_schemas(schemas, entry.first)) != 0) return false;
      }
    }
    return true;
  }

  // `needed_count` is the number of members that "minProperties" requires besides the required ones.
  RuleId compile_undeclared_member(const Schemas& schemas, const std::vector<Member>& members, int needed_count) {
    PatternSet patterns;
    for (const Json* declared : collect_keywords(schemas, "patternProperties")) {
      for (const auto& entry : declared->as_object()) patterns.insert(entry.first);
    }
    std::vector<PatternSet> subsets = list_pattern_subsets(patterns);
    if (allows_arbitrary_keys(schemas)) subsets.emplace_back();
    std::vector<RuleId> options;
    for (const PatternSet& matched_patterns : subsets) {
      document_.consume_steps(schemas.size());
      const Schemas value = get_undeclared_member_schemas(schemas, matched_patterns);
      if (get_allowed_types(value) == 0) continue;
      const std::optional<UniqueString> key = compile_key(schemas, patterns, matched_patterns, members);
      if (!key) continue;
      register_unique_string(*key, needed_count, "minProperties");
      options.push_back(add_member(key->rule, get_value_rule(value)));
    }
    return grammar_.add_choice(options);
  }

  // Matches the keys that are not in `members`, and match exactly `matched_patterns` among `patterns`. Returns nullopt
  // if there is none.
  std::optional<UniqueString> compile_key(const Schemas& schemas, const PatternSet& patterns,
                                          const PatternSet& matched_patterns, const std::vector<Member>& members) {
    std::vector<Expression> required = make_key_expressions(document_, schemas), forbidden;
    if (required.empty() && patterns.empty() && members.empty()) return UniqueString{compile_string({})};
    for (const std::string& pattern : patterns)
      (matched_patterns.count(pattern) > 0 ? required : forbidden).push_back(parse_pattern(pattern));
    Automaton automaton = determinize_patterns(required, forbidden, document_.make_step_consumer());
    if (automaton.is_empty()) return std::nullopt;
    const bool is_bounded = !automaton.is_extensible();
    size_t range_count = 0;  // Excluding a key copies a state for each of its characters.
    for (const Automaton::State& state : automaton.states) {
      size_t count = 0;
      for (const auto& entry : state.transitions) count += entry.second.size();
      range_count = std::max(range_count, count);
    }
    for (const Member& member : members) {
      document_.consume_steps(member.name.size() * (16 + 4 * range_count));
      automaton.exclude_text(member.name);
    }
    return UniqueString{grammar_.add_sequence({quote_, automaton.add_rule(grammar_, character_rules_), quote_}),
                        is_bounded};
  }

  // Returns one rule for each of `members`. It matches nothing if "propertyNames" forbids the key.
  std::vector<RuleId> compile_declared_members(const Schemas& schemas, const std::vector<Member>& members) {
    const std::vector<Expression> key_expressions = make_key_expressions(document_, schemas);
    std::optional<Automaton> allowed_keys;
    if (!key_expressions.empty())
      allowed_keys = determinize_patterns(key_expressions, {}, document_.make_step_consumer());
    std::vector<RuleId> rules;
    for (const Member& member : members) {
      if (allowed_keys && !allowed_keys->accepts(member.name)) {
        rules.push_back(grammar_.add_choice());
        continue;
      }
      const RuleId value = get_value_rule(document_.get_member_schemas(schemas, member.name));
      rules.push_back(add_member(compile_constant(member.name), value));
    }
    return rules;
  }

  // Required members come in their declared order, and optional ones anywhere.
  RuleId compile_object(const Schemas& schemas) {
    const CountRange count = read_count_range(schemas, "minProperties", "maxProperties");
    std::vector<Member> members = collect_members(schemas);
    document_.consume_steps(members.size() * schemas.size());
    const auto first_optional =
        std::stable_partition(members.begin(), members.end(), [](const Member& member) { return member.required; });
    const auto required_count = static_cast<int>(first_optional - members.begin());
    const RuleId undeclared = compile_undeclared_member(schemas, members, count.min_count - required_count);
    if (members.empty()) return add_delimited("{", add_list(undeclared, count), "}");
    std::vector<RuleId> elements = compile_declared_members(schemas, members);
    elements.push_back(undeclared);
    return add_delimited(
        "{", grammar_.add_unordered(elements, comma_, required_count, count.min_count, count.max_count, true), "}");
  }

  RuleId add_list(RuleId element, CountRange count) {
    if (count.min_count > count.max_count) return grammar_.add_choice();
    if (count.max_count == 0) return empty_;
    const RuleId more = grammar_.add_repeat(grammar_.add_sequence({comma_, element}), std::max(0, count.min_count - 1),
                                            count.max_count == unbounded ? unbounded : count.max_count - 1);
    const RuleId list = grammar_.add_sequence({element, more});
    return count.min_count == 0 ? grammar_.add_optional(list) : list;
  }

  RuleId compile_constant(const Json& json) {
    std::vector<RuleId> parts;
    const auto add = [&](RuleId part) { parts.insert(parts.end(), {parts.empty() ? empty_ : comma_, part}); };
    if (json.is<Json::Array>()) {
      for (const Json& item : json.as_array()) add(grammar_.add_sequence({compile_constant(item), whitespace_}));
      return add_delimited("[", grammar_.add_sequence(parts), "]");
    }
    if (!json.is<Json::Object>()) return grammar_.add_literal(json.dump());
    for (const auto& [name, inner] : json.as_object()) add(add_member(compile_constant(name), compile_constant(inner)));
    return add_delimited("{", grammar_.add_sequence(parts), "}");
  }

  RuleId add_member(RuleId key, RuleId inner) {
    return grammar_.add_sequence({key, whitespace_, grammar_.add_literal(":"), whitespace_, inner, whitespace_});
  }
  RuleId add_delimited(const char* open, RuleId contents, const char* close) {
    return grammar_.add_sequence({grammar_.add_literal(open), whitespace_, contents, grammar_.add_literal(close)});
  }

  const Document& document_;
  Grammar& grammar_;
  RuleId empty_ = grammar_.add_sequence({});
  RuleId whitespace_ = grammar_.add_repeat(grammar_.add_byte_set(" \t\n"), 0, Schema::max_whitespace_length);
  RuleId comma_ = grammar_.add_sequence({grammar_.add_literal(","), whitespace_});
  RuleId quote_ = grammar_.add_literal("\"");
  Rules rules_;
  std::deque<Rules::iterator> pending_;
  std::vector<Constants> constants_;
  std::map<std::string, RuleId> number_rules_;
  std::map<StringKey, RuleId> string_rules_;
  std::map<StringKey, UniqueString> unique_strings_;
  CharacterRules character_rules_;
};

}  // namespace

Schema::Schema(const Json& definition) {
  const Document document(definition);
  root_ = Compiler(document, grammar_).compile(definition);
  if (make_matcher().start() == Matcher::dead) throw_invalid_input("no value satisfies the schema");
  for (const Member& member : collect_members(document.expand_schemas({&definition}))) fields_.push_back(member.name);
}

size_t Schema::get_byte_count() const {
  size_t byte_count = 0;
  for (const Rule& rule : grammar_.get_rules()) byte_count += 2 * (sizeof(Rule) + sizeof(RuleId) * rule.parts.size());
  return byte_count;
}

bool Schema::accepts(std::string_view text) const {
  Matcher matcher = make_matcher();
  matcher.extend_step_budget(text.size());
  return matches_value(matcher, matcher.start(), text);
}

}  // namespace qwren::schema
