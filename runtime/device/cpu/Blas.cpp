#include "device/cpu/Blas.h"

#include <cblas.h>
#include <mutex>

namespace tpo::runtime::cpu {

void sgemm(const Sgemm &call) {
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);

  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const auto layout = [](bool isTransposed) { return isTransposed ? CblasTrans : CblasNoTrans; };
  cblas_sgemm(CblasRowMajor, layout(call.transposeLeft), layout(call.transposeRight),
              narrow(call.rows), narrow(call.columns), narrow(call.depth), call.scale, call.left,
              narrow(call.leftPitch), call.right, narrow(call.rightPitch),
              call.accumulate ? 1.0F : 0.0F, call.output, narrow(call.outputPitch));
}

} // namespace tpo::runtime::cpu
