#include "api/c/border.hpp"
#include "api/c/options.hpp"
#include "syclone/generator.hpp"

using namespace syclone;
using namespace syclone::c;

struct SycloneGenerator {
  Generator generator;
};

struct SycloneGeneration {
  Generation generation;
  std::size_t sequences;
};

SycloneStatus syclone_generator_create(const SycloneModel* decoder, const char* const* options,
                                       SycloneGenerator** generator) {
  return create(generator, [&] {
    Options list(options);
    const SessionOptions chosen = list.read_session();
    std::int64_t max_length = 0;
    list.read("max_length", max_length);
    list.finish();
    return Generator(given(decoder, "decoder").graph, chosen, max_length);
  });
}

SycloneStatus syclone_generator_start(const SycloneGenerator* generator, const int64_t* tokens,
                                      const size_t* lengths, size_t count,
                                      const SycloneFeed* context, size_t context_count,
                                      const char* const* options, SycloneGeneration** generation) {
  return create(generation, [&] {
    GenerateOptions chosen{.context = given_tensors(context, context_count)};
    Options list(options);
    list.read("max_new_tokens", chosen.max_new_tokens);
    list.read("temperature", chosen.temperature);
    list.read("top_k", chosen.top_k);
    list.read("top_p", chosen.top_p);
    list.read("repetition_penalty", chosen.repetition_penalty);
    list.read("seed", chosen.seed);
    list.read("stop", chosen.stop);
    list.finish();
    std::vector<Tokens> prompts;
    for (const std::size_t length : given_list(lengths, count, "lengths")) {
      const auto prompt = given_list(tokens, length, "tokens");
      prompts.emplace_back(prompt.begin(), prompt.end());
      tokens += length;
    }
    return SycloneGeneration{given(generator, "generator").generator.start(prompts, chosen), count};
  });
}

SycloneStatus syclone_generation_next(SycloneGeneration* generation, int64_t* tokens,
                                      size_t* running) {
  return guarded([&] {
    const auto places = given_list(tokens, given(generation, "generation").sequences, "tokens");
    std::size_t& count = given(running, "running");
    auto next = generation->generation.next();
    next.resize(places.size());
    std::ranges::transform(next, places.begin(), [](auto token) { return token.value_or(-1); });
    count = next.size() - std::ranges::count(places, -1);
  });
}

void syclone_generation_destroy(SycloneGeneration* generation) { delete generation; }
void syclone_generator_destroy(SycloneGenerator* generator) { delete generator; }
