// syclone._core: the C++ interface as it is. The Python package gives it its manners.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "arrays.hpp"
#include "generation.hpp"
#include "syclone/external_data.hpp"
#include "syclone/syclone.hpp"
#include "tensors.hpp"
#include "training.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// The iterate is [row, right side], of real or complex numbers.
void describe(nb::handle error, const LastIterate* last) {
  for (const char* name : {"x", "iterations", "residuals"}) error.attr(name) = nb::none();
  if (last == nullptr) return;
  nb::object x = to_numpy(last->x);
  if (last->x.shape().back() == 2)
    x = x.attr("view")(last->x.dtype() == DType::float64 ? "complex128" : "complex64");
  error.attr("x") = x.attr("squeeze")(-1);
  error.attr("iterations") = last->iterations;
  error.attr("residuals") = nb::module_::import_("numpy").attr("array")(last->residuals);
}

/// Makes the Python class that `Class` is raised as. Later classes are tried first.
template <class Class>
PyObject* bind_error(nb::module_& module, const std::string& name, PyObject* base,
                     const char* doc) {
  PyObject* type = PyErr_NewExceptionWithDoc(("syclone." + name).c_str(), doc, base, nullptr);
  module.attr(name.c_str()) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Class& error) {
          // A message may quote a damaged file, and so need not be UTF-8.
          const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
          const nb::object message =
              nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
          const nb::object raised = nb::handle(static_cast<PyObject*>(python_type))(message);
          if constexpr (std::is_same_v<Class, ConvergenceError>) describe(raised, error.last.get());
          PyErr_SetObject(static_cast<PyObject*>(python_type), raised.ptr());
        }
      },
      type);
  return type;
}

void bind_errors(nb::module_& module) {
  PyObject* base = bind_error<Error>(module, "Error", PyExc_RuntimeError,
                                     "The base class of what Syclone raises.");
  bind_error<ModelError>(module, "ModelError", base,
                         "A model cannot be read or built, or uses something that Syclone lacks.");
  bind_error<InputError>(module, "InputError", base,
                         "The data of a call do not fit: a name, a type, a shape or a value.");
  bind_error<DeviceError>(module, "DeviceError", base,
                          "A device is absent, or its driver has failed.");
  bind_error<OutOfMemoryError>(module, "OutOfMemoryError", base,
                               "The host or a device cannot supply the memory.");
  PyObject* const unconverged = bind_error<ConvergenceError>(
      module, "ConvergenceError", base,
      "An iterative solver has not reached its tolerance. It has the last "
      "iterate `x`, and its `iterations` and `residuals`.");
  for (const char* name : {"x", "iterations", "residuals"})
    nb::setattr(unconverged, name, nb::none());
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_prop_ro("name", [](const DeviceInfo& info) { return to_string(info.id); })
      .def_ro("description", &DeviceInfo::description)
      .def_ro("is_gpu", &DeviceInfo::is_gpu);
  module.def("devices", devices, WithoutGil());
  module.def(
      "missing_backends",
      [] {
        std::map<std::string_view, std::string> reasons;
        for (const MissingBackend& missing : missing_backends())
          reasons[to_string(missing.backend)] = missing.reason;
        return reasons;
      },
      WithoutGil());
}

void bind_check(nb::module_& module) {
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("model", &Comparison::model)
      .def_ro("precision", &Comparison::precision)
      .def_ro("size", &Comparison::size)
      .def_ro("kernels", &Comparison::kernels)
      .def_ro("error", &Comparison::error)
      .def_ro("bound", &Comparison::bound)
      .def_ro("failure", &Comparison::failure)
      .def_prop_ro("has_passed", &Comparison::has_passed);
  nb::class_<Timing>(module, "Timing")
      .def_ro("model", &Timing::model)
      .def_ro("precision", &Timing::precision)
      .def_ro("seconds", &Timing::seconds)
      .def_ro("floor_seconds", &Timing::floor_seconds);
  nb::class_<DeviceCheck>(module, "DeviceCheck")
      .def_ro("device", &DeviceCheck::device)
      .def_ro("facts", &DeviceCheck::facts)
      .def_ro("rooflines", &DeviceCheck::rooflines)
      .def_ro("comparisons", &DeviceCheck::comparisons)
      .def_ro("timings", &DeviceCheck::timings);
  module.def("check_device", check_device, WithoutGil());
}

/// Some bytes of a dense tensor, as another one.
Tensor view(const Tensor& whole, std::size_t offset, std::string_view dtype, Shape shape) {
  if (!whole.is_dense() || offset > whole.bytes())
    throw InputError("the view begins outside its tensor");
  Tensor part({std::make_shared<Tensor>(whole), whole.data<std::byte>() + offset},
              parse_dtype(dtype), std::move(shape), whole.device());
  if (part.bytes() > whole.bytes() - offset) throw InputError("the view ends outside its tensor");
  part.set_producer(whole.producer());
  return part;
}

/// Here, a type that Syclone lacks is a fault of the caller's data.
DType parse_array_dtype(std::string_view name) {
  try {
    return parse_dtype(name);
  } catch (const Error& error) {
    throw InputError(error.what());
  }
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("from_buffer",
                  [](nb::handle array, std::string_view dtype) {
                    return from_buffer(array, parse_array_dtype(dtype));
                  })
      .def_static("from_dlpack", python::from_dlpack)
      .def_static("from_texts", from_texts)
      .def_static(
          "from_address",
          [](std::uintptr_t address, std::string_view dtype, Shape shape, std::string_view device) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has no pointers.
            return Tensor::borrow(reinterpret_cast<void*>(address), parse_array_dtype(dtype),
                                  std::move(shape), find_device(device).id);
          })
      .def("to_numpy", to_numpy)
      .def("to_dlpack", python::to_dlpack)
      .def(
          "copy_to",
          [](const Tensor& tensor, std::string_view device) {
            return copy_to(tensor, find_device(device).id);
          },
          WithoutGil())
      .def("view", view)
      .def("wait", &Tensor::wait, WithoutGil())
      .def("order_before", order_after)
      .def_prop_ro(
          "address",
          [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_string(tensor.dtype()); })
      .def_prop_ro("device", [](const Tensor& tensor) { return to_string(tensor.device()); });
  nb::class_<Weight>(module, "Weight").def(nb::init<const Tensor&>(), WithoutGil());
  nb::class_<Map>(module, "Map")
      .def(nb::init<Tensor, Tensor>())
      .def("to_python", [](const Map& map) { return to_python(map); });
}

void bind_pattern(nb::module_& module) {
  nb::class_<Pattern>(module, "Pattern")
      .def_static("of_rows", &Pattern::of_rows, WithoutGil())
      .def_static("of_coordinates",
                  nb::overload_cast<std::int64_t, std::int64_t, const Tensor&, const Tensor&>(
                      &Pattern::of_coordinates),
                  WithoutGil())
      .def_static(
          "of_list",
          nb::overload_cast<const Shape&, const std::vector<Tensor>&>(&Pattern::of_coordinates),
          WithoutGil())
      .def("coordinates", &Pattern::coordinates, nb::rv_policy::copy, WithoutGil())
      .def("compressed", &Pattern::compressed, WithoutGil())
      .def("listed", &Pattern::listed, WithoutGil())
      .def_prop_ro("shape", &Pattern::shape)
      .def_prop_ro("is_compressed", &Pattern::is_compressed)
      .def_prop_ro("size", &Pattern::size)
      .def_prop_ro("offsets", &Pattern::offsets, nb::rv_policy::copy)
      .def_prop_ro("indices", &Pattern::indices, nb::rv_policy::copy)
      .def_prop_ro("id", &Pattern::id);
  nb::class_<Assembly>(module, "Assembly")
      .def_ro("pattern", &Assembly::pattern, nb::rv_policy::copy)
      .def_ro("sources", &Assembly::sources, nb::rv_policy::copy);
}

void bind_graph(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return to_string(info.dtype); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("has_shape", &TensorInfo::has_shape)
      .def_ro("is_sequence", &TensorInfo::is_sequence)
      .def_ro("is_optional", &TensorInfo::is_optional)
      .def_prop_ro("key_dtype", [](const TensorInfo& info) {
        return info.key_dtype ? std::optional(to_string(*info.key_dtype)) : std::nullopt;
      });
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("producer", &ModelInfo::producer)
      .def_ro("graph_name", &ModelInfo::graph_name)
      .def_ro("domain", &ModelInfo::domain)
      .def_ro("description", &ModelInfo::description)
      .def_ro("graph_description", &ModelInfo::graph_description)
      .def_ro("version", &ModelInfo::version);
  module.def("supported_operators", supported_operators);
  module.def("external_files", external_files, WithoutGil());
  nb::class_<Graph>(module, "Graph")
      .def_static("load", &Graph::load, WithoutGil())
      .def_static("parse",
                  [](const nb::bytes& bytes) {
                    const std::span contents(static_cast<const std::byte*>(bytes.data()),
                                             bytes.size());
                    const nb::gil_scoped_release unlocked;
                    return Graph::parse(contents);
                  })
      .def("inputs", &Graph::inputs)
      .def("defaulted_inputs", &Graph::defaulted_inputs)
      .def("outputs", &Graph::outputs)
      .def("weights", &Graph::weights)
      .def("operators", &Graph::operators)
      .def("host_operators", &Graph::host_operators, WithoutGil())
      .def("info", &Graph::info)
      .def("metadata", &Graph::metadata)
      .def("with_metadata", &Graph::with_metadata, WithoutGil())
      .def("with_weights", &Graph::with_weights, WithoutGil())
      .def("cut", &Graph::cut, WithoutGil())
      .def("save", &Graph::save, WithoutGil())
      .def("serialize", [](const Graph& graph) {
        const std::string bytes = graph.serialize();
        return nb::bytes(bytes.data(), bytes.size());
      });
}

/// Lets Python's signal handlers run, so that Ctrl-C ends a long run.
void check_signals() {
  // Only the main thread runs handlers, and others must not wait for the GIL at exit.
  if (syscall(SYS_gettid) != getpid()) return;
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::vector<Datum> run(const Session& session, const std::vector<std::string>& outputs, Data feeds,
                       Tensors out, std::optional<Stream> stream, std::optional<State> state,
                       const std::function<void()>& poll) {
  const auto check = [&] {
    check_signals();
    if (poll) poll();
  };
  return session.run_data(outputs, std::move(feeds),
                          {std::move(out), stream, std::move(state), check});
}

/// The whole of a run from and to NumPy's arrays. None if it is given anything else.
nb::object run_arrays(const Session& session, nb::handle outputs, nb::handle given) {
  std::vector<std::string> names;
  if (!PyDict_CheckExact(given.ptr()) || (!outputs.is_none() && !nb::try_cast(outputs, names)))
    return nb::none();
  Data feeds;
  std::vector<nb::object> arrays;  // Another thread may change the dict.
  for (const auto [key, value] : nb::borrow<nb::dict>(given)) {
    std::string name;
    std::optional<Tensor> tensor = borrow_array(arrays.emplace_back(nb::borrow(value)));
    if (!tensor || !nb::try_cast(key, name)) return nb::none();
    feeds.emplace(std::move(name), *std::move(tensor));
  }
  std::vector<Datum> results;
  {
    const nb::gil_scoped_release unlocked;
    results = session.run_data(names, std::move(feeds), {.poll = check_signals});
  }
  nb::list presented;
  for (const Datum& result : results) presented.append(to_python(result));
  return presented;
}

void bind_measures(nb::module_& module) {
  nb::class_<KernelRecord>(module, "KernelRecord")
      .def_ro("kernel", &KernelRecord::kernel)
      // A node's name need not be UTF-8.
      .def_prop_ro("origin",
                   [](const KernelRecord& record) {
                     return nb::bytes(record.origin.data(), record.origin.size());
                   })
      .def_ro("seconds", &KernelRecord::seconds)
      .def_ro("operations", &KernelRecord::operations)
      .def_ro("bytes", &KernelRecord::bytes)
      .def_ro("problem", &KernelRecord::problem)
      .def_ro("methods", &KernelRecord::methods)
      .def_ro("method", &KernelRecord::method);
  nb::class_<Roofline>(module, "Roofline")
      .def_ro("operations_per_second", &Roofline::operations_per_second)
      .def_ro("bytes_per_second", &Roofline::bytes_per_second);
  nb::class_<TunedProblem>(module, "TunedProblem")
      .def_ro("problem", &TunedProblem::problem)
      .def_ro("method", &TunedProblem::method)
      .def_ro("seconds", &TunedProblem::seconds)
      .def_ro("default_method", &TunedProblem::default_method)
      .def_ro("default_seconds", &TunedProblem::default_seconds);
  nb::class_<Tuning>(module, "Tuning")
      .def_ro("file", &Tuning::file)
      .def_ro("problems", &Tuning::problems);
  module.def("tune", tune, nb::arg("graph"), nb::arg("feeds").none(), nb::arg("options"),
             nb::arg("progress"), WithoutGil());
}

void bind_session(nb::module_& module) {
  nb::class_<State>(module, "State")
      .def("reset", &State::reset, WithoutGil())
      .def("rewind", &State::rewind, WithoutGil())
      .def("values", &State::values, WithoutGil());
  nb::class_<PlanInfo>(module, "PlanInfo")
      .def_ro("kernels", &PlanInfo::kernels)
      .def_ro("arena_bytes", &PlanInfo::arena_bytes);
  nb::class_<SessionOptions>(module, "SessionOptions")
      .def_ro("device", &SessionOptions::device)
      .def_ro("threads", &SessionOptions::threads)
      .def("__init__", [](SessionOptions* self, const std::string& device, int threads,
                          std::string_view precision, const std::filesystem::path& tuning_cache) {
        new (self) SessionOptions{device, threads, parse_precision(precision), tuning_cache};
      });
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Graph&, const SessionOptions&>(), WithoutGil())
      .def_prop_ro("device", &Session::device, nb::rv_policy::copy)
      .def_prop_ro("threads", &Session::threads)
      .def("run", run, nb::arg("outputs"), nb::arg("feeds").none(), nb::arg("out"),
           nb::arg("stream").none(), nb::arg("state").none(), nb::arg("poll").none() = nb::none(),
           WithoutGil())
      .def("run_arrays", run_arrays, nb::arg().none(), nb::arg().none())
      .def("state", &Session::state)
      .def("prepare", &Session::prepare, WithoutGil())
      .def("profile", &Session::profile, nb::arg("feeds").none(), WithoutGil())
      .def("roofline", &Session::roofline, WithoutGil())
      .def("set_weight", &Session::set_weight, WithoutGil())
      .def("close", &Session::close, WithoutGil());
}

}  // namespace
}  // namespace syclone::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  using namespace syclone::python;
  nanobind::set_leak_warnings(false);  // Daemon threads may hold sessions at exit.
  import_numpy();
  bind_errors(module);
  bind_devices(module);
  bind_check(module);
  bind_tensor(module);
  bind_pattern(module);
  bind_graph(module);
  bind_session(module);
  bind_measures(module);
  bind_training(module);
  bind_generation(module, check_signals);
}
