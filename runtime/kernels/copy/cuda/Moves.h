// The copy's CUDA kernels, which staged attention uses too.
#pragma once

#include "device/cuda/Queue.h"

#include <span>

namespace tpo::runtime::cuda {

/// Of 16-bit elements.
void launchCopy(std::span<const RowRun> runs, const Matrix &input, const Matrix &output,
                Queue queue);
/// Of f32. Each matrix has as many rows as the other has columns.
void launchTranspose(const Matrix &input, const Matrix &output, Queue queue);
void loadCopyKernels();

} // namespace tpo::runtime::cuda
