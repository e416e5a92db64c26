// The harness's own arithmetic, written once for the CPU and the GPU. Each task is a function of
// one index, and is written to be plainly right, not fast. All tensors are dense f32 unless stated.
#pragma once

#include "harness/tasks/FillTask.h"
#include "harness/tasks/ForwardTasks.h"
#include "harness/tasks/GradientTasks.h"
#include "harness/tasks/RoundTask.h"

#include <variant>

namespace tpo::harness {

using Task = std::variant<FillTask, RoundTask, AddTask, ColumnSumTask, NormTask, ActivateTask,
                          RotaryTask, SoftmaxTask, LookUpTask, CrossEntropyTask, NormGradTask,
                          ActivateGradTask, SoftmaxGradTask, LookUpGradTask, CrossEntropyGradTask>;

} // namespace tpo::harness
