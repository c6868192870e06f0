#include "api/check/check.hpp"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <fstream>
#include <map>

#include "api/check/models.hpp"
#include "core/files/file.hpp"
#include "core/interrupt.hpp"
#include "device/registry.hpp"
#include "device/settings.hpp"
#include "runtime/exec/engine.hpp"
#include "runtime/tuning/profiler.hpp"
#include "runtime/tuning/tuning_cache.hpp"
#include "syclone/check.hpp"

namespace syclone::check {
namespace {

struct Accuracy {
  const char* precision;
  double bound;  ///< Some ten roundings in that precision, and in fp32 what long sums add.
};

/// The short check and the timings take the first two.
constexpr std::array accuracies{Accuracy{"fp32", 1e-4}, Accuracy{"fp16", 1e-2},
                                Accuracy{"bf16", 6e-2}, Accuracy{"tf32", 1e-2}};
constexpr std::span usual_accuracies = std::span(accuracies).first<2>();

runtime::Settings settings_on(const Device& device, const char* precision) {
  return {device.is_host() ? device.target(0).compute_units : 1, parse_precision(precision)};
}

double largest_error(const Tensor& found, const Tensor& wanted) {
  const std::span<const float> right(wanted.data<float>(), wanted.size());
  double squares = 0;
  for (const double x : right) squares += x * x;
  const double typical = std::sqrt(squares / static_cast<double>(right.size()));
  double largest = 0;
  for (const float* x = found.data<float>(); const double y : right) {
    const double error = std::abs(*x++ - y) / (std::abs(y) + typical);
    largest = std::isnan(error) ? HUGE_VAL : std::max(largest, error);
  }
  return largest;
}

/// Adds a comparison for each turn of methods, until each of the model's problems has had all its
/// own.
void compare_methods(Device& device, const Sample& sample, const Tensor& wanted,
                     const Comparison& outline, std::vector<Comparison>& comparisons) {
  runtime::Settings settings = settings_on(device, outline.precision.c_str());
  for (std::size_t turn = 1;; ++turn) {
    poll_interrupt();
    Comparison& comparison = comparisons.emplace_back(outline);
    runtime::Methods next;
    try {
      runtime::Engine engine(sample.graph, device, settings);
      runtime::Profiler profiler;
      comparison.error = largest_error(copy_to(engine.run(sample.inputs).front(), {}), wanted);
      for (const KernelRecord& record : profiler.take_records()) {
        comparison.kernels.push_back(record.kernel);
        if (turn < record.methods.size()) next[record.problem] = record.methods[turn];
      }
    } catch (const DeviceError& error) {
      comparison.failure = error.what();
    }
    if (next.empty()) return;
    settings.methods = std::make_shared<const runtime::Methods>(std::move(next));
  }
}

void compare(Device& device, const Model& model, int size, std::span<const Accuracy> kinds,
             std::vector<Comparison>& comparisons) {
  Sample sample;
  sample.graph.add_output({}, model.build(sample, size));
  Device& host = open_device({});
  const Tensor wanted =
      runtime::Engine(sample.graph, host, settings_on(host, "fp32")).run(sample.inputs).front();
  for (const auto& [precision, bound] : kinds.first(model.has_products ? kinds.size() : 1)) {
    compare_methods(device, sample, wanted,
                    {std::string(model.name), precision, size, {}, 0, bound}, comparisons);
  }
}

Timing time_model(Device& device, const Model& model, const char* precision,
                  const Roofline& limits) {
  constexpr int runs = 5;
  Sample sample;
  sample.graph.add_output({}, model.build(sample, device.info().is_gpu ? 16 : 6));
  for (Tensor& input : sample.inputs) input = copy_to(input, device.info().id);
  runtime::Engine engine(sample.graph, device, settings_on(device, precision));
  Timing best{std::string(model.name), precision, HUGE_VAL};
  for (int run = 0; run < runs; ++run) {
    runtime::Profiler profiler;
    engine.run(sample.inputs);
    double seconds = best.floor_seconds = 0;
    for (const KernelRecord& record : profiler.take_records()) {
      seconds += record.seconds;
      best.floor_seconds += std::max(record.operations / limits.operations_per_second,
                                     record.bytes / limits.bytes_per_second);
    }
    best.seconds = std::min(best.seconds, seconds);
  }
  return best;
}

void time_models(Device& device, DeviceCheck& check) {
  for (const auto& [precision, bound] : usual_accuracies) {
    const Roofline limits = runtime::measure_roofline(device, settings_on(device, precision));
    check.rooflines.emplace_back(precision, limits);
    for (const Model& model : models()) {
      if (model.is_timed && (model.has_products || check.rooflines.size() == 1))
        check.timings.push_back(time_model(device, model, precision, limits));
    }
  }
}

std::vector<std::pair<std::string, std::string>> list_facts(const Device& device) {
  const Target target = device.target(0);
  std::vector<std::string> shapes;
  for (const MatrixShape& shape : target.matrix_shapes)
    shapes.push_back(concat(shape.dtype, " ", shape.m, " x ", shape.n, " x ", shape.k));
  return {{"Syclone", SYCLONE_VERSION},
          {"device", device.info().description},
          {"driver", device.driver_version()},
          {"SYCLONE_KERNELS", setting("SYCLONE_KERNELS")},
          {"compute units", concat(target.compute_units)},
          {"local memory", concat(target.local_bytes)},
          {"sub-group sizes", absl::StrJoin(target.sub_group_sizes, ", ")},
          {"matrix units", absl::StrJoin(shapes, ", ")},
          {"float64", target.has_float64 ? "yes" : "no"},
          {"largest allocation", concat(target.max_allocation_bytes)}};
}

/// Why the device is refused, or nothing. A pass is noted in a file that holds just `record`.
std::string check_briefly(Device& device, const std::string& record) {
  const std::filesystem::path path = runtime::cache_file({}, "checked", record);
  std::string stored(record.size() + 1, 0);
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error))
    stored.resize(std::ifstream(path).read(stored.data(), std::ssize(stored)).gcount());
  if (stored == record) return "";

  for (const Model& model : models()) {
    std::vector<Comparison> comparisons;
    compare(device, model, 1, usual_accuracies, comparisons);
    const auto wrong = std::ranges::find(comparisons, false, &Comparison::has_passed);
    if (wrong == comparisons.end()) continue;
    return concat("the model '", wrong->model, "' in ", wrong->precision,
                  wrong->failure.empty() ? concat(" has an error of ", significant(wrong->error))
                                         : concat(" fails: ", wrong->failure));
  }
  try {
    std::filesystem::create_directories(path.parent_path(), error);
    if (!path.empty()) replace_file(path, [&](const Append& append) { append(record); });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process checks again.
  }
  return "";
}

}  // namespace

Device& open_checked(DeviceId id) {
  Device& device = open_device(id);
  if (device.is_proven()) return device;
  static Mutex mutex;
  static std::map<std::string, std::string> refusals;
  std::string record = "syclone device check 1\n";
  for (const auto& [name, value] : list_facts(device)) record += concat(name, ": ", value, "\n");
  const std::scoped_lock lock(mutex);
  if (!refusals.contains(record)) refusals.emplace(record, check_briefly(device, record));
  const std::string& refusal = refusals.at(record);
  require<DeviceError>(refusal.empty(), "device ", id, " (", device.info().description,
                       ") is refused, as it computes wrongly: ", refusal,
                       ". Ask for device 'cpu', and report what `syclone check --device ", id,
                       "` writes");
  return device;
}

}  // namespace syclone::check

syclone::DeviceCheck syclone::check_device(std::string_view name, double seconds) {
  using namespace check;
  constexpr int max_size = 6;
  require(seconds >= 0, "seconds is ", seconds, ": expected a number from 0 on");
  const auto start = std::chrono::steady_clock::now();
  const auto has_time = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() <
           seconds;
  };
  Device& device = open_device(find_device(name).id);
  DeviceCheck check{device.info(), list_facts(device)};
  for (const Model& model : models()) compare(device, model, 1, accuracies, check.comparisons);
  // The speed of a wrong result means nothing.
  if (seconds > 0 && std::ranges::all_of(check.comparisons, &Comparison::has_passed))
    time_models(device, check);
  for (int size = 2; size <= max_size; ++size) {
    for (const Model& model : models()) {
      if (has_time()) compare(device, model, size, accuracies, check.comparisons);
    }
  }
  return check;
}
