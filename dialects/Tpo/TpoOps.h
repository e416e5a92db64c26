#pragma once

#include "Tpo/Interfaces/AdviceOnly.h"
#include "Tpo/Interfaces/FusedKernel.h"
#include "Tpo/Interfaces/ShardingRule.h"
#include "Tpo/KnownAttributes.h"
#include "Tpo/Layout.h"
#include "Tpo/TpoDialect.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "Tpo/TpoOps.h.inc"
