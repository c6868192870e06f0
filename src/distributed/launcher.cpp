#include "distributed/launcher.hpp"

#include <dlfcn.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <optional>

#include "core/error.hpp"
#include "core/module.hpp"
#include "device/settings.hpp"

namespace syclone {
namespace {

/// A family of MPI libraries with one binary interface.
struct Abi {
  const char* name;
  const char* module;
  const char* symbol;  ///< Every library of the family exports it, and no other does.
  Launcher launcher;
  std::vector<const char*> libraries;
};

const std::array<Abi, 2>& known_abis() {
  static const std::array<Abi, 2> abis{{
      {"Open MPI",
       "libsyclone_mpi_openmpi.so",
       "ompi_mpi_comm_world",
       Launcher::open_mpi,
       {"libmpi.so.40"}},
      // Debian gives it the second name.
      {"MPICH",
       "libsyclone_mpi_mpich.so",
       "MPIR_Dup_fn",
       Launcher::hydra,
       {"libmpi.so.12", "libmpich.so.12"}},
  }};
  return abis;
}

/// The whole number in an environment variable, if that is set.
std::optional<int> read_count(const char* name) {
  const std::string text = setting(name);
  if (text.empty()) return std::nullopt;
  int number = 0;
  require(std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc() &&
              number >= 0,
          name, " is '", text, "': expected a whole number");
  return number;
}

std::string loader_error() {
  return dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps the message per thread.
}

/// Makes an MPI library's symbols visible to the whole process, which is where modules look.
void load_mpi() {
  constexpr int shared = RTLD_NOW | RTLD_GLOBAL;
  if (dlsym(RTLD_DEFAULT, "MPI_Init_thread") != nullptr) return;  // The program links one.

  std::vector<std::string> candidates;
  std::string wanted;
  const Launcher launcher = find_launcher();
  for (const Abi& abi : known_abis()) {
    for (const char* library : abi.libraries) {
      // A Python package such as mpi4py loads one for itself alone.
      if (dlopen(library, shared | RTLD_NOLOAD) != nullptr) return;
    }
    if (launcher != Launcher::other && launcher != abi.launcher) continue;
    candidates.insert(candidates.end(), abi.libraries.begin(), abi.libraries.end());
    wanted = launcher == Launcher::other ? "MPI" : abi.name;
  }
  if (const std::string chosen = setting("SYCLONE_MPI_LIBRARY"); !chosen.empty())
    candidates = {chosen};

  std::string reasons;
  for (const std::string& library : candidates) {
    if (dlopen(library.c_str(), shared) != nullptr) return;
    reasons += (reasons.empty() ? "" : "; ") + loader_error();
  }
  fail("this process is one of several ranks, but ", wanted, " does not load (", reasons,
       "): install it, or set SYCLONE_MPI_LIBRARY to its libmpi.so");
}

const Abi& loaded_abi() {
  for (const Abi& abi : known_abis()) {
    if (dlsym(RTLD_DEFAULT, abi.symbol) != nullptr) return abi;
  }
  fail(
      "the MPI library has the binary interface of neither Open MPI nor MPICH: set "
      "SYCLONE_MPI_LIBRARY to one that has");
}

}  // namespace

Launcher find_launcher() {
  if (!setting("OMPI_COMM_WORLD_SIZE").empty()) return Launcher::open_mpi;
  return setting("MPI_LOCALNRANKS").empty() ? Launcher::other : Launcher::hydra;
}

int count_launched_ranks() {
  // Slurm's comes last: an `mpirun` inside a job starts its own daemons as the tasks of a step.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto count = read_count(name)) return *count;
  }
  return 1;
}

int read_timeout() { return read_count("SYCLONE_MPI_TIMEOUT").value_or(600); }

std::unique_ptr<Collectives> open_collectives() {
  load_mpi();
  const Abi& abi = loaded_abi();
  const std::filesystem::path path = module_folder() / abi.module;
  std::error_code error;
  require(std::filesystem::exists(path, error), "this build has no module for ", abi.name,
          ": build Syclone with its mpi.h, or install the wheel");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "syclone_open_collectives");
  if (entry == nullptr) fail("the module for ", abi.name, " does not load (", loader_error(), ")");
  return std::unique_ptr<Collectives>(
      reinterpret_cast<decltype(&syclone_open_collectives)>(entry)());
}

}  // namespace syclone
