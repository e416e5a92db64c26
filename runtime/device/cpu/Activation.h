#pragma once

#include "plan/ForwardSteps.h"

namespace tpo::runtime::cpu {

float activate(plan::Activation function, float x);
float slopeOf(plan::Activation function, float x);

} // namespace tpo::runtime::cpu
