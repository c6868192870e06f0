// Collectives over MPI. MPI's libraries share a source interface but not a binary one, so this file
// is compiled once for each `mpi.h`. It links no MPI: distributed/launcher.cpp loads that first.
#include <mpi.h>

#include <array>

#include "core/error.hpp"
#include "distributed/collectives.hpp"

namespace syclone {
namespace {

void check(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(status, reason.data(), &length);
  fail("MPI failed to ", action, ": ", std::string_view(reason.data(), length));
}

MPI_Datatype datatype_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return MPI_FLOAT;
    case DType::float64: return MPI_DOUBLE;
    case DType::int64: return MPI_INT64_T;
    default: fail("ranks cannot exchange ", dtype);
  }
}

class Mpi final : public Collectives {
 public:
  Mpi() {
    int has_begun = 0;
    int threading = 0;
    MPI_Initialized(&has_begun);
    owns_library_ = has_begun == 0;
    check(owns_library_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading)
                        : MPI_Query_thread(&threading),
          "start");
    require(threading >= MPI_THREAD_SERIALIZED, "MPI was started without MPI_THREAD_SERIALIZED");
    // A communicator of our own keeps these messages apart from the program's.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &all_), "join the ranks");
    MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(all_, &rank_);
    MPI_Comm_size(all_, &size_);
    check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine_),
          "find the ranks of this machine");
    MPI_Comm_rank(machine_, &local_rank_);
    MPI_Comm_size(machine_, &local_size_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] int local_rank() const override { return local_rank_; }

  std::vector<std::int64_t> gather_locally(std::span<const std::int64_t> numbers) override {
    std::vector<std::int64_t> gathered(numbers.size() * local_size_);
    const auto count = static_cast<int>(numbers.size());
    check(MPI_Allgather(numbers.data(), count, MPI_INT64_T, gathered.data(), count, MPI_INT64_T,
                        machine_),
          "reach the ranks of this machine");
    return gathered;
  }

  // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): `poll` completes the request.
  void start_all_reduce(const Buffer& buffer, Reduction reduction) override {
    check(MPI_Iallreduce(MPI_IN_PLACE, buffer.data, buffer.count, datatype_of(buffer.dtype),
                         reduction == Reduction::sum ? MPI_SUM : MPI_MAX, all_, &request_),
          "begin a sum");
  }

  void start_broadcast(const Buffer& buffer) override {
    check(MPI_Ibcast(buffer.data, buffer.count, datatype_of(buffer.dtype), 0, all_, &request_),
          "begin a broadcast");
  }
  // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

  bool poll() override {
    int has_ended = 0;
    check(MPI_Test(&request_, &has_ended, MPI_STATUS_IGNORE), "reach the other ranks");
    return has_ended != 0;
  }

  [[nodiscard]] bool is_running() const override {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return has_ended == 0;
  }

  void shut_down() override {
    MPI_Comm_free(&machine_);
    MPI_Comm_free(&all_);
    if (owns_library_) MPI_Finalize();
  }

 private:
  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Comm machine_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  bool owns_library_ = false;
};

}  // namespace
}  // namespace syclone

syclone::Collectives* syclone_open_collectives() { return new syclone::Mpi; }
