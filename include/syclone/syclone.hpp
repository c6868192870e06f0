// Syclone's C++ interface.
#pragma once

#include "syclone/builder.hpp"
#include "syclone/device.hpp"
#include "syclone/dlpack.hpp"
#include "syclone/dtype.hpp"
#include "syclone/error.hpp"
#include "syclone/external_data.hpp"
#include "syclone/fine_tuning.hpp"
#include "syclone/generator.hpp"
#include "syclone/graph.hpp"
#include "syclone/measure.hpp"
#include "syclone/pattern.hpp"
#include "syclone/ranks.hpp"
#include "syclone/session.hpp"
#include "syclone/stream.hpp"
#include "syclone/tensor.hpp"
#include "syclone/trainer.hpp"
