#include "ggml/cpu/cpu_backend.h"
#include "models/engine/registry.h"
#include "models/engine/text/text_pipeline.h"
#include "models/vl/prompt_builder.h"
#include "tests/support/allocations.h"
#include "tests/support/catch.h"

namespace qwren {
namespace {

struct EngineFixture {
  explicit EngineFixture(const std::string& preset) : file(QWREN_TEST_MODELS "/reader-" + preset + ".qwren") {}

  // Requests of different lengths, with and without an image, sampled at a high temperature.
  TextGeneration make_generation(int number, TextResult& result) const {
    vl::Message message{vl::Message::Role::user, {}};
    if (number % 2 == 0)
      message.parts.emplace_back(read_single_page(concat(QWREN_TEST_DATA "/receipts/", number, ".png")));
    message.parts.emplace_back("Extract the fields." + std::string(size_t{37} * number, 'x'));
    TextGeneration generation;
    generation.prompt = vl::build_prompt(model, {message}, model.config.vision.pixels);
    generation.sampling = {3, 0, 1, 1.05F, static_cast<uint64_t>(number)};
    generation.max_tokens = 20 + number;
    generation.ignore_eos = true;
    generation.top_logprobs = 1;
    generation.on_done = [&result](TextResult finished) { result = std::move(finished); };
    return generation;
  }

  TextResult run_unbatched_request(int number) const {
    TextResult result{};
    TextEngine engine(model, *backend, {512});
    engine.submit(make_generation(number, result));
    engine.run();
    return result;
  }

  WeightsFile file;
  std::unique_ptr<vl::Model> owner = load_vl_model(file);
  const vl::Model& model = *owner;
  std::unique_ptr<Backend> backend = cpu::make_backend(1);
};

void check_equal_results(const TextResult& actual, const TextResult& expected) {
  CHECK(actual.status.finish_reason == FinishReason::length);
  REQUIRE(actual.tokens == expected.tokens);
  for (size_t step = 0; step < actual.tokens.size(); ++step) {
    REQUIRE(actual.top_logprobs[step][0].logprob == expected.top_logprobs[step][0].logprob);
  }
}

}  // namespace

TEST_CASE("Batched results equal unbatched ones for any thread count, step size and cache size") {
  const EngineFixture fixture(GENERATE("lossless", "q8", "q4"));
  const auto [threads, limits] = GENERATE(std::pair{2, SchedulerLimits{4096}}, std::pair{5, SchedulerLimits{4096, 7}},
                                          std::pair{1, SchedulerLimits{400, 64}});
  const auto backend = cpu::make_backend(threads);
  TextEngine engine(fixture.model, *backend, limits);
  std::vector<TextResult> results(5);
  for (int number = 0; number < 5; ++number) {
    engine.submit(fixture.make_generation(number, results[number]));
    for (int step = 0; step < 3; ++step) engine.step();
  }
  engine.run();
  for (int number = 0; number < 5; ++number)
    check_equal_results(results[number], fixture.run_unbatched_request(number));
}

TEST_CASE("A preempted request recomputes its lost pages, images included, and gives the same tokens") {
  const EngineFixture fixture("q4");
  const DraftMode draft_mode = GENERATE(DraftMode::never, DraftMode::always);
  const auto generate = [&](int kv_token_count) {
    TextEngine engine(fixture.model, *fixture.backend, {kv_token_count});
    std::vector<TextResult> results(3);
    for (int i = 0; i < 3; ++i) {
      TextGeneration generation = fixture.make_generation(i == 0 ? 1 : 2 * i - 2, results[i]);
      generation.max_tokens = i == 0 ? 440 : 150;  // The first needs all but one page, and takes them from the others.
      generation.draft_mode = draft_mode;
      engine.submit(std::move(generation));
    }
    engine.run();
    return std::pair{results, engine.get_scheduler().get_preempted_page_count()};
  };
  const auto [expected, ample_preempted_count] = generate(4096);
  const auto [actual, preempted_count] = generate(576);
  CHECK(ample_preempted_count == 0);
  CHECK(preempted_count > 2);
  for (int i = 0; i < 3; ++i) check_equal_results(actual[i], expected[i]);
}

TEST_CASE("Drafts change no token and no probability") {
  const EngineFixture fixture(GENERATE("lossless", "q4"));
  const char* definition =
      GENERATE("", R"({"required": ["shop", "date", "total"], "type": "object"})", R"({"type": "object"})");
  const float temperature = GENERATE(0.0F, 1.5F);
  const auto results = [&](DraftMode draft_mode) {
    TextEngine engine(fixture.model, *fixture.backend, {2048});
    std::vector<TextResult> all(3);
    for (int i = 0; i < 3; ++i) {
      TextGeneration generation = fixture.make_generation(2 * i, all[i]);
      generation.sampling.temperature = temperature;
      generation.max_tokens = 120;
      generation.draft_mode = draft_mode;
      if (*definition != '\0') generation.schema = std::make_shared<schema::Schema>(Json::parse(definition));
      generation.ignore_eos = !generation.schema;
      engine.submit(generation);
    }
    engine.run();
    return all;
  };
  const std::vector<TextResult> plain = results(DraftMode::never), drafted = results(DraftMode::always);
  for (int i = 0; i < 3; ++i) {
    CHECK(drafted[i].tokens == plain[i].tokens);
    CHECK(drafted[i].token_logprobs == plain[i].token_logprobs);
  }
  if (temperature == 0 && definition != std::string(R"({"type": "object"})"))
    CHECK(drafted[0].drafted_token_count + drafted[1].drafted_token_count + drafted[2].drafted_token_count > 3);
}

TEST_CASE("An expected text changes no token, whether it is right, partly wrong or late") {
  const EngineFixture fixture("q4");
  const auto generate = [&](std::vector<ExpectedTextSource> expected_texts) {
    TextResult result{};
    TextGeneration generation = fixture.make_generation(0, result);
    generation.sampling.temperature = 0;
    generation.ignore_eos = false;
    generation.max_tokens = 200;
    generation.draft_mode = expected_texts.empty() ? DraftMode::never : DraftMode::always;
    generation.expected_texts = std::move(expected_texts);
    TextEngine engine(fixture.model, *fixture.backend, {512});
    engine.submit(generation);
    engine.run();
    return result;
  };
  const TextResult plain = generate({});
  const auto exact_text = std::make_shared<ExpectedText>(plain.text);
  std::string wrong_text = plain.text;
  wrong_text.replace(wrong_text.find("date"), 4, "time");
  int poll_count = 0;
  const auto late_source = [&] {
    ++poll_count;
    return poll_count > 10 ? exact_text : nullptr;
  };

  const TextResult exact = generate({make_ready_source(exact_text)});
  const TextResult wrong = generate({make_ready_source(std::make_shared<ExpectedText>(wrong_text))});
  const TextResult late = generate({late_source});
  for (const TextResult* result : {&exact, &wrong, &late}) {
    CHECK(result->tokens == plain.tokens);
    CHECK(result->token_logprobs == plain.token_logprobs);
    CHECK(result->accepted_prediction_count > static_cast<int>(plain.tokens.size()) / 2);
  }
  CHECK(exact.rejected_prediction_count == 0);
  CHECK(wrong.rejected_prediction_count > 0);
  CHECK(late.accepted_prediction_count < exact.accepted_prediction_count);
}

TEST_CASE("A cached prefix gives identical results, and matches only the same image") {
  const EngineFixture fixture("q4");
  SchedulerLimits limits{512};
  limits.prefix_cache_token_count = 448;
  TextEngine engine(fixture.model, *fixture.backend, limits);
  const auto cached_tokens = [&](int number) {
    TextResult result{};
    engine.submit(fixture.make_generation(number, result));
    engine.run();
    check_equal_results(result, fixture.run_unbatched_request(number));
    return result.cached_token_count;
  };
  CHECK(cached_tokens(2) == 0);
  CHECK(cached_tokens(0) < 25);
  CHECK(cached_tokens(2) == fixture.run_unbatched_request(2).prompt_token_count - 1);
  CHECK(cached_tokens(3) > 0);
  CHECK(cached_tokens(5) > 111);
  CHECK(cached_tokens(2) < 25);  // It has been evicted.
}

TEST_CASE("A cancelled or failing request ends within a step, and affects no other") {
  const EngineFixture fixture("q4");
  TextEngine engine(fixture.model, *fixture.backend, {1024});
  TextResult in_tower{}, failing{}, survivor{};
  const JobId id = engine.submit(fixture.make_generation(0, in_tower));
  TextGeneration generation = fixture.make_generation(1, failing);
  generation.on_text = [](std::string_view) { throw_runtime_error("the client has gone"); };
  engine.submit(generation);
  engine.submit(fixture.make_generation(3, survivor));
  engine.step();
  engine.cancel(id);
  engine.step();
  CHECK(in_tower.status.finish_reason == FinishReason::cancelled);
  CHECK(in_tower.tokens.empty());
  engine.run();
  CHECK(failing.status.finish_reason == FinishReason::error);
  check_equal_results(survivor, fixture.run_unbatched_request(3));
}

TEST_CASE("A request that could never fit is refused at once") {
  const EngineFixture fixture("q4");
  TextEngine engine(fixture.model, *fixture.backend, {64});
  TextResult result{};
  CHECK_ERROR(engine.submit(fixture.make_generation(3, result)), "the cache holds 64");
  CHECK_FALSE(engine.step());
}

TEST_CASE("A steady decode step allocates nothing") {
  const EngineFixture fixture("q4");
  TextResult result{};
  TextGeneration generation = fixture.make_generation(1, result);
  generation.top_logprobs = 0;
  generation.draft_mode = DraftMode::never;
  generation.max_tokens = 200;
  TextEngine engine(fixture.model, *fixture.backend, {512});
  engine.submit(generation);
  for (int step = 0; step < 3; ++step) engine.step();
  const size_t before = test::allocation_count();
  for (int step = 0; step < 150; ++step) engine.step();
  CHECK(test::allocation_count() == before);
}

}  // namespace qwren
