#include "generation.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "syclone/generator.hpp"

namespace syclone::python {
namespace {

/// Ending a generation waits for the generator, whose user may be waiting for the GIL.
struct HeldGeneration {
  explicit HeldGeneration(Generation started)
      : generation(std::make_unique<Generation>(std::move(started))) {}
  HeldGeneration(HeldGeneration&&) = default;
  HeldGeneration& operator=(HeldGeneration&&) = delete;

  ~HeldGeneration() {
    if (!generation) return;
    const nanobind::gil_scoped_release unlocked;
    generation.reset();
  }

  std::unique_ptr<Generation> generation;
};

}  // namespace

void bind_generation(nanobind::module_& module, void (*poll)()) {
  namespace nb = nanobind;
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def_rw("max_new_tokens", &GenerateOptions::max_new_tokens)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("repetition_penalty", &GenerateOptions::repetition_penalty)
      .def_rw("seed", &GenerateOptions::seed, nb::arg("seed").none())
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("suppress", &GenerateOptions::suppress)
      .def_rw("suppress_first", &GenerateOptions::suppress_first)
      .def_rw("context", &GenerateOptions::context)
      .def_rw("keeps_logits", &GenerateOptions::keeps_logits);

  nb::class_<HeldGeneration>(module, "Generation")
      .def(
          "next", [](HeldGeneration& held) { return held.generation->next(); }, without_gil)
      .def(
          "end", [](HeldGeneration& held, std::size_t sequence) { held.generation->end(sequence); },
          without_gil)
      .def(
          "logits", [](const HeldGeneration& held) { return held.generation->logits(); },
          without_gil)
      .def_prop_ro("reused_tokens",
                   [](const HeldGeneration& held) { return held.generation->reused_tokens(); });

  nb::class_<Generator>(module, "Generator")
      .def(nb::init<const Graph&, const SessionOptions&, std::int64_t>(), without_gil)
      .def_prop_ro("device", &Generator::device, nb::rv_policy::copy)
      .def_prop_ro("vocabulary", &Generator::vocabulary)
      .def(
          "start",
          [poll](const Generator& generator, const std::vector<Tokens>& prompts,
                 GenerateOptions options) {
            options.poll = poll;
            return HeldGeneration(generator.start(prompts, options));
          },
          without_gil);
}

}  // namespace syclone::python
