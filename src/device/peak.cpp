#include "device/peak.hpp"

namespace syclone {

constinit decltype(peak_launch) peak_launch;

}  // namespace syclone
