tpo_tablegen(TpoInterfacesIncGen Interfaces/TpoInterfaces.td
  TpoInterfaces.h.inc -gen-op-interface-decls
  TpoInterfaces.cpp.inc -gen-op-interface-defs)

tpo_tablegen(TpoWorkInterfaceIncGen Interfaces/WorkInterface.td
  WorkInterface.h.inc -gen-op-interface-decls
  WorkInterface.cpp.inc -gen-op-interface-defs)

tpo_tablegen(TpoDialectIncGen TpoOps.td
  TpoDialect.h.inc "-gen-dialect-decls -dialect=tpo"
  TpoDialect.cpp.inc "-gen-dialect-defs -dialect=tpo"
  TpoTypes.h.inc "-gen-typedef-decls -typedefs-dialect=tpo"
  TpoTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=tpo"
  TpoAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=tpo"
  TpoAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=tpo"
  TpoOps.h.inc -gen-op-decls
  TpoOps.cpp.inc -gen-op-defs)

tpo_add_compiler_library(TpoDialect
  SOURCES ElementTypes.cpp KnownAttributes.cpp Layout.cpp RotaryScalingAttr.cpp ShardingRuleAttr.cpp
    Stack.cpp TpoAttrs.cpp TpoDialect.cpp TpoOps.cpp Interfaces/Adjoints.cpp Interfaces/Maps.cpp
    Interfaces/ShardingRule.cpp Interfaces/WorkInterface.cpp Ops/MapBody.cpp Ops/Shapes.cpp
    Ops/TpoCustomCallOps.cpp Ops/TpoDerivatives.cpp Ops/TpoExpertOps.cpp
    Ops/TpoFusedOps.cpp Ops/TpoGradientOps.cpp
    Ops/TpoKernelUses.cpp Ops/TpoMapOps.cpp Ops/TpoModelOps.cpp Ops/TpoOpAliases.cpp
    Ops/TpoOpRules.cpp Ops/TpoOpSyntax.cpp Ops/TpoPrimitiveOps.cpp
  LIBRARIES MLIRArithDialect MLIRControlFlowInterfaces MLIRFunctionInterfaces MLIRIR MLIRMathDialect
    MLIRSideEffectInterfaces TpoPlan
  DEPENDS TpoDialectIncGen TpoInterfacesIncGen TpoWorkInterfaceIncGen)
