#include "distributed/ranks.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "core/error.hpp"
#include "core/shape.hpp"
#include "backends/cpu/cores.hpp"
#include "device/settings.hpp"

namespace syclone::train {
namespace {

/// The number that the first of these variables to be set begins with.
int read_setting(std::initializer_list<const char*> names, int fallback) {
  for (const char* name : names) {
    const std::string text = setting(name);
    if (text.empty()) continue;
    int number = 0;
    require(std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc() &&
                number >= 0,
            name, " is '", text, "': expected a whole number");
    return number;
  }
  return fallback;
}

void check(int status, std::string_view action) {
  require(status == 0, "MPI failed to ", action, ", with error ", status);
}

std::mutex joining;
Ranks* joined = nullptr;
pid_t joined_by = 0;

}  // namespace

/// Open MPI's binary interface, which has been the same since version 3: handles are pointers, and
/// the predefined ones are the addresses of its variables.
struct Ranks::Library {
  using Handle = void*;
  static constexpr int thread_serialized = 2;
  static constexpr int type_shared = 0;

  static void* open() {
    const std::string chosen = setting("SYCLONE_MPI_LIBRARY");
    void* module = dlopen(chosen.empty() ? "libmpi.so.40" : chosen.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (module == nullptr) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message per thread.
      fail("this process is one of several ranks, but Open MPI does not load (", dlerror(),
           "): install it, or set SYCLONE_MPI_LIBRARY to its libmpi.so");
    }
    return module;
  }

  template <class T = void>
  T* find(const char* name) const {
    // A program that links MPI itself has its own copies of the variables.
    void* address = dlsym(RTLD_DEFAULT, name);
    require(address != nullptr, "the MPI library lacks ", name, ": expected Open MPI");
    return reinterpret_cast<T*>(address);
  }

  void* module = open();
  Handle world = find("ompi_mpi_comm_world");
  Handle errors_return = find("ompi_mpi_errors_return");
  Handle no_info = find("ompi_mpi_info_null");
  Handle floats = find("ompi_mpi_float");
  Handle doubles = find("ompi_mpi_double");
  Handle integers = find("ompi_mpi_int64_t");
  Handle add = find("ompi_mpi_op_sum");
  Handle greatest = find("ompi_mpi_op_max");
  void* in_place = reinterpret_cast<void*>(1);

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return find<int(Arguments...)>(name)(arguments...);
  }
  int (*test)(Handle*, int*, void*) = find<int(Handle*, int*, void*)>("MPI_Test");
};

Ranks::Ranks(int expected_size)
    : mpi_(*new Library), patience_(read_setting({"SYCLONE_MPI_TIMEOUT"}, 600)) {
  int has_begun = 0;
  int threading = 0;
  mpi_.call("MPI_Initialized", &has_begun);
  owns_mpi_ = has_begun == 0;
  check(owns_mpi_ ? mpi_.call("MPI_Init_thread", static_cast<int*>(nullptr),
                              static_cast<char***>(nullptr), Library::thread_serialized, &threading)
                  : mpi_.call("MPI_Query_thread", &threading),
        "start");
  require(threading >= Library::thread_serialized, "MPI was started without MPI_THREAD_SERIALIZED");
  check(mpi_.call("MPI_Comm_dup", mpi_.world, &communicator_), "join the ranks");
  mpi_.call("MPI_Comm_set_errhandler", communicator_, mpi_.errors_return);
  mpi_.call("MPI_Comm_rank", communicator_, &rank_);
  mpi_.call("MPI_Comm_size", communicator_, &size_);
  require(size_ == expected_size, expected_size, " ranks were started, but MPI has joined ", size_,
          ": use `srun --mpi=pmix`, or the `mpirun` of the library that is loaded");
  gather_cores();
}

void Ranks::gather_cores() {
  void* machine = nullptr;
  check(mpi_.call("MPI_Comm_split_type", communicator_, Library::type_shared, 0, mpi_.no_info,
                  &machine),
        "find the ranks of this machine");
  int count = 0;
  mpi_.call("MPI_Comm_size", machine, &count);
  local_cores_.resize(count);
  const Cores own = own_cores();
  check(mpi_.call("MPI_Allgather", &own, 2, mpi_.integers, local_cores_.data(), 2, mpi_.integers,
                  machine),
        "compare the ranks' cores");
  mpi_.call("MPI_Comm_free", &machine);
}

Ranks::Cores Ranks::own_cores() {
  std::array<cpu_set_t, 8> allowed{};  // One set holds 1024 cores.
  sched_getaffinity(0, sizeof allowed, allowed.data());
  std::size_t first = 0;
  while (first < allowed.size() * CPU_SETSIZE &&
         !CPU_ISSET_S(first, sizeof allowed, allowed.data()))
    ++first;
  return {static_cast<std::int64_t>(first), cpu::usable_cores()};
}

Ranks* Ranks::join() {
  const int size = read_setting({"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"}, 1);
  if (size <= 1) return nullptr;
  const std::scoped_lock lock(joining);
  if (joined == nullptr) {
    joined = new Ranks(size);  // MPI cannot begin twice, so this is for good.
    joined_by = getpid();
    require(std::atexit(leave) == 0, "cannot have MPI end at exit");
  }
  return joined;
}

/// A rank that ends without MPI's end is taken to have failed, and the launcher ends the job.
void Ranks::leave() {
  const std::scoped_lock lock(joining);
  if (joined == nullptr || joined->is_broken_ || joined_by != getpid()) return;
  try {
    int has_ended = 0;
    joined->mpi_.call("MPI_Finalized", &has_ended);
    if (has_ended != 0) return;
    // The first rank may have much left to do, and `mpirun` notices if it dies.
    if (!setting("OMPI_COMM_WORLD_SIZE").empty()) joined->patience_ = HUGE_VAL;
    joined->call_roll(Errand::leaving, 0);
    if (joined->owns_mpi_) joined->mpi_.call("MPI_Finalize");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the ranks that go on report it.
  }
  joined->is_broken_ = true;
}

int Ranks::local_rank() { return read_setting({"OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}, 0); }

void Ranks::await(void* request, const std::atomic<bool>& is_idle) {
  using Clock = std::chrono::steady_clock;
  constexpr double eager_seconds = 0.1;
  const auto start = Clock::now();
  for (int is_done = 0;;) {
    check(mpi_.test(&request, &is_done, nullptr), "reach the other ranks");
    if (is_done != 0) break;
    const double waited = std::chrono::duration<double>(Clock::now() - start).count();
    require(waited < patience_, "another rank has not answered in ", static_cast<int>(patience_),
            " s: it may have died. SYCLONE_MPI_TIMEOUT sets that limit");
    if (is_idle && waited < eager_seconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  is_broken_ = false;
}

void Ranks::reduce(void* data, std::int64_t count, void* type, void* operation,
                   const std::atomic<bool>& is_idle) {
  require(!std::exchange(is_broken_, true), "the ranks have lost each other");
  void* request = nullptr;
  check(mpi_.call("MPI_Iallreduce", mpi_.in_place, data, to_int32(count), type, operation,
                  communicator_, &request),
        "begin a sum");
  await(request, is_idle);
}

bool Ranks::call_roll(Errand errand, std::uint64_t fingerprint) {
  // The greatest of a number and of its complement tell whether all are equal.
  const auto code = static_cast<std::int64_t>(errand);
  const auto print = static_cast<std::int64_t>(fingerprint);
  std::array numbers{code, ~code, print, ~print};
  reduce(numbers.data(), numbers.size(), mpi_.integers, mpi_.greatest, always);
  is_broken_ = numbers[0] != ~numbers[1];
  require(!is_broken_, ~numbers[1] == static_cast<std::int64_t>(Errand::leaving)
                           ? "another rank has ended"
                           : "the ranks have not made the same calls in the same order");
  return numbers[2] == ~numbers[3];
}

void Ranks::sum(const Tensor& tensor, const std::atomic<bool>& is_idle) {
  reduce(tensor.data(), tensor.size(),
         tensor.dtype() == DType::float64 ? mpi_.doubles : mpi_.floats, mpi_.add, is_idle);
}

void Ranks::take_from_first(const Tensor& tensor) {
  require(!std::exchange(is_broken_, true), "the ranks have lost each other");
  void* request = nullptr;
  check(mpi_.call("MPI_Ibcast", tensor.data(), to_int32(tensor.size()),
                  tensor.dtype() == DType::float64 ? mpi_.doubles : mpi_.floats, 0, communicator_,
                  &request),
        "begin a broadcast");
  await(request, always);
}

}  // namespace syclone::train
