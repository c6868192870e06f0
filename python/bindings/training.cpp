#include "training.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "syclone/syclone.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_builder(nb::module_& module) {
  nb::class_<Builder>(module, "Builder")
      .def(nb::init())
      .def("input",
           [](Builder& builder, const std::string& name, std::string_view dtype,
              const decltype(TensorInfo::shape)& shape) {
             return builder.input({name, parse_dtype(dtype), shape});
           })
      .def("weight", &Builder::weight)
      .def("constant", &Builder::constant)
      .def("sparse", &Builder::sparse)
      .def("linear_operator", &Builder::linear_operator)
      .def("pattern_of", &Builder::pattern_of)
      .def("call", nb::overload_cast<const std::string&, const std::vector<std::string>&,
                                     const std::map<std::string, Attribute>&, int>(&Builder::call))
      .def("call_model",
           nb::overload_cast<const Graph&, const std::vector<std::string>&>(&Builder::call))
      .def("finish", &Builder::finish)
      .def_static("with_ports", &Builder::with_ports, WithoutGil());
}

void bind_fine_tuning(nb::module_& module) {
  nb::class_<LastLayer>(module, "LastLayer")
      .def_ro("features", &LastLayer::features)
      .def_ro("classes", &LastLayer::classes)
      .def_ro("is_convolution", &LastLayer::is_convolution);
  nb::class_<LoraOptions>(module, "LoraOptions")
      .def(nb::init<int, std::vector<std::string>, std::optional<double>, std::uint64_t>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("find_last_layer", find_last_layer, WithoutGil());
  module.def("lora", lora, WithoutGil());
  module.def("merge_adapters", merge_adapters, WithoutGil());
}

void bind_options(nb::module_& module) {
  nb::class_<SGD>(module, "SGD").def(nb::init<double, double, double, bool>());
  nb::class_<AdamW>(module, "AdamW").def(nb::init<double, double, double, double, double>());
  using Options = TrainerOptions;
  nb::class_<Options>(module, "TrainerOptions")
      .def(nb::init<std::string, Optimizer, SessionOptions>())
      .def_rw("output", &Options::output)
      .def_rw("class_axis", &Options::class_axis, nb::arg().none())
      .def_rw("schedule", &Options::schedule, nb::arg().none())
      .def_rw("clip_norm", &Options::clip_norm, nb::arg().none())
      .def_rw("accumulate", &Options::accumulate)
      .def_rw("frozen", &Options::frozen)
      .def_rw("trainable", &Options::trainable)
      .def_rw("batch_statistics", &Options::batch_statistics, nb::arg().none())
      .def_rw("memory_limit", &Options::memory_limit, nb::arg().none())
      .def_rw("seed", &Options::seed)
      .def_rw("distributed", &Options::distributed);
}

void bind_trainer(nb::module_& module) {
  nb::class_<Batch>(module, "Batch")
      .def(nb::init<Tensors, std::optional<Tensor>, bool>(), nb::arg(), nb::arg().none(),
           nb::arg());
  nb::class_<Score>(module, "Score")
      .def_ro("loss", &Score::loss)
      .def_ro("count", &Score::count)
      .def_ro("accuracy", &Score::accuracy);
  nb::class_<StepTimes>(module, "StepTimes")
      .def_ro("compute", &StepTimes::compute)
      .def_ro("communication", &StepTimes::communication);
  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const Graph&, const TrainerOptions&>(), WithoutGil())
      .def(nb::init<const std::filesystem::path&, const TrainerOptions&>(), WithoutGil())
      .def("step", &Trainer::step, WithoutGil())
      .def("profile", &Trainer::profile, WithoutGil())
      .def("evaluate", &Trainer::evaluate, WithoutGil())
      .def("weights", &Trainer::weights, WithoutGil())
      .def("set_weights", &Trainer::set_weights, WithoutGil())
      .def("metadata", &Trainer::metadata)
      .def("save", &Trainer::save, WithoutGil())
      .def("save_checkpoint", &Trainer::save_checkpoint, WithoutGil())
      .def("load_checkpoint", &Trainer::load_checkpoint, nb::arg(), nb::arg().none(), WithoutGil())
      .def("sum_over_ranks", &Trainer::sum_over_ranks, WithoutGil())
      .def_prop_ro("inputs", &Trainer::inputs, nb::rv_policy::copy)
      .def_prop_ro("device", &Trainer::device, nb::rv_policy::copy)
      .def_prop_ro("threads", &Trainer::threads)
      .def_prop_ro("takes_labels", &Trainer::takes_labels)
      .def_prop_ro("classes", &Trainer::classes)
      .def_prop_ro("parameters", &Trainer::parameters)
      .def_prop_ro("constants", &Trainer::constants)
      .def_prop_ro("batch_axes", &Trainer::batch_axes)
      .def_prop_ro("steps", &Trainer::steps)
      .def_prop_ro("updates", &Trainer::updates)
      .def_prop_ro("times", &Trainer::times)
      .def_prop_ro("rank", &Trainer::rank)
      .def_prop_ro("ranks", &Trainer::ranks)
      .def_prop_ro("gradient_bytes", &Trainer::gradient_bytes);
}

}  // namespace

void bind_training(nb::module_& module) {
  module.def("grad", grad, WithoutGil());
  module.def("split_grad", split_grad, WithoutGil());
  module.def("vmap", vmap, WithoutGil());
  module.def("rank", rank, WithoutGil());
  module.def("rank_count", rank_count, WithoutGil());
  module.def("sum_over_ranks", sum_over_ranks, WithoutGil());
  module.def("place_rank", place_rank, WithoutGil());
  module.def("leave_ranks", leave_ranks, WithoutGil());
  bind_builder(module);
  bind_fine_tuning(module);
  bind_options(module);
  bind_trainer(module);
}

}  // namespace syclone::python
